#pragma once

// The folder of a distributed snapshot, in TensorFlow's layout:
//
//     snapshot.metadata
//     chunks/chunk_STREAM_INDEX_COUNT
//     DONE or ERROR
//
// A chunk appears only when it is whole, so it can be read while others are being written.

#include <string>
#include <vector>

#include "runnel/ops/data/stored_elements.h"

namespace runnel::datasets {

struct ChunkFolder {
  std::string chunks() const;
  bool is_done() const;
  /// Throws `Aborted` if a writer has failed.
  void check_has_not_failed() const;
  /// Of the chunks so far. The streams take turns.
  std::vector<std::string> names() const;

  std::string path;
  FolderAccess access;
};

/// Writes one stream of such a folder as one chunk. Whichever writer finishes last marks the snapshot as done.
class ChunkWriter {
 public:
  struct Options {
    int stream = 0;
    int stream_count = 1;
    ElementFormat format;
    /// Python's description of the elements, which it reads back.
    std::string element_spec;
  };

  /// Throws `AlreadyExists` if the folder has this stream, or another snapshot.
  ChunkWriter(ChunkFolder folder, Options options);

  /// After an error, the snapshot is marked as failed.
  void write_all(const Source& elements, Context& context) const;

 private:
  std::string path_to_write(std::string_view name) const;
  /// Where this stream writes what is not yet whole. Other ranks write to the folder at the same time.
  std::string draft_path() const;
  void publish_draft(std::string_view name) const;
  void write_durably(std::string_view name, std::string_view contents) const;
  void write_chunk(const Source& elements, Context& context) const;

  ChunkFolder folder_;
  Options options_;
};

}  // namespace runnel::datasets
