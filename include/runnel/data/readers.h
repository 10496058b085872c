#pragma once

// TensorFlow 1's readers, which take the names of their files from a queue. See docs/files.md.

#include <cstdint>
#include <string>

#include "runnel/data/queue.h"
#include "runnel/formats/compression.h"

namespace runnel::data {

/// Gives the records of one file after another. Copies name the same reader, and any thread may use them.
class Reader {
 public:
  /// One record or a vector of them. A key says where its record is: "FILE:LINE" in a text file, for example.
  struct Records {
    Operand<std::string> key;
    Operand<std::string> value;
  };

  explicit Reader(Operand<Resource> handle) : handle_(std::move(handle)) {}

  /// The resource that the `io::reader_*` ops take.
  const Operand<Resource>& handle() const { return handle_; }

  /// The next record. It waits for a name when it needs one, and throws `OutOfRange` if the queue is closed and empty.
  Records read(const Queue<std::string>& files) const;
  /// Up to `count` records, which all come from one file.
  Records read_up_to(const Queue<std::string>& files, const Literal& count) const;

  /// How many records it has given.
  Operand<int64_t> records_produced() const;
  /// How many files it has read to the end.
  Operand<int64_t> files_completed() const;
  /// Forgets the open file and the counts.
  Operation reset() const;
  /// The counts and the position in the open file. The queue's elements are no part of it.
  Operand<std::string> serialize_state() const;
  /// Goes back to such a state.
  Operation restore_state(const Literal& state) const;

 private:
  Operand<Resource> handle_;
};

/// Gives each name as its own key and value, and opens nothing.
Reader identity_reader(Scope scope);
/// Gives each file as one record.
Reader whole_file_reader(Scope scope);
/// Gives lines without their ends.
Reader text_line_reader(Scope scope, int64_t skip_header_lines = 0);
/// Gives the records of TFRecord files.
Reader tf_record_reader(Scope scope, Compression compression = Compression::none);

/// What a file of fixed-length records has beside them.
struct FixedLengthReaderOptions {
  int64_t header_bytes = 0;
  int64_t footer_bytes = 0;
  /// From the start of one record to that of the next. Zero stands for a record's length.
  int64_t hop_bytes = 0;
  Compression compression = Compression::none;
};

/// Gives each whole record between the header and the footer.
Reader fixed_length_record_reader(Scope scope, int64_t record_bytes, const FixedLengthReaderOptions& options = {});

}  // namespace runnel::data
