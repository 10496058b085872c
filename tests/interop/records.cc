// records write COMPRESSION PATH FILE...   makes a TFRecord file with each file's bytes as a record
// records read COMPRESSION PATH FOLDER     puts its records in files called 0, 1 and so on

#include "program.h"
#include "runnel/base/file.h"
#include "runnel/formats/tfrecord.h"

namespace runnel {
namespace {

void move_records(const Arguments& arguments) {
  const Compression compression = compression_named(arguments.at(1));
  const std::string& path = arguments.at(2);
  if (arguments[0] == "write") {
    TFRecordWriter writer(path, {.compression = compression});
    for (size_t i = 3; i < arguments.size(); ++i) writer.write(read_file(arguments[i]));
    writer.close();
    return;
  }
  int count = 0;
  for (const std::string_view record : TFRecordReader(path, compression)) {
    write_file(join_path(arguments.at(3), std::to_string(count++)), {record});
  }
}

}  // namespace
}  // namespace runnel

int main(int argc, char** argv) { return runnel::run_program(argc, argv, runnel::move_records); }
