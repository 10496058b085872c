#include "runnel/data/readers.h"

#include "runnel/graph/resources.h"
#include "runnel/graph/sources.h"

namespace runnel::data {
namespace {

Reader make_reader(Scope scope, std::string_view op, Attrs attrs = {}) {
  // Eager ops with equal attributes would otherwise name one reader.
  if (scope.environment().is_eager()) attrs.set("shared_name", std::string(anonymous_name));
  return Reader(apply_op(scope, op, {}, std::move(attrs)).outputs[0].as<Resource>());
}

Reader::Records as_records(const Results& results) {
  return {results.outputs[0].as<std::string>(), results.outputs[1].as<std::string>()};
}

}  // namespace

Reader::Records Reader::read(const Queue<std::string>& files) const {
  return as_records(apply_op("ReaderReadV2", {handle_, files.handle()}));
}

Reader::Records Reader::read_up_to(const Queue<std::string>& files, const Literal& count) const {
  return as_records(apply_op("ReaderReadUpToV2", {handle_, files.handle(), constant<int64_t>(handle_.scope(), count)}));
}

Operand<int64_t> Reader::records_produced() const {
  return apply_op("ReaderNumRecordsProducedV2", {handle_}).outputs[0].as<int64_t>();
}

Operand<int64_t> Reader::files_completed() const {
  return apply_op("ReaderNumWorkUnitsCompletedV2", {handle_}).outputs[0].as<int64_t>();
}

Operation Reader::reset() const { return apply_op("ReaderResetV2", {handle_}).operation; }

Operand<std::string> Reader::serialize_state() const {
  return apply_op("ReaderSerializeStateV2", {handle_}).outputs[0].as<std::string>();
}

Operation Reader::restore_state(const Literal& state) const {
  return apply_op("ReaderRestoreStateV2", {handle_, constant<std::string>(handle_.scope(), state)}).operation;
}

Reader identity_reader(Scope scope) { return make_reader(scope, "IdentityReaderV2"); }

Reader whole_file_reader(Scope scope) { return make_reader(scope, "WholeFileReaderV2"); }

Reader text_line_reader(Scope scope, int64_t skip_header_lines) {
  return make_reader(scope, "TextLineReaderV2", {{"skip_header_lines", skip_header_lines}});
}

Reader tf_record_reader(Scope scope, Compression compression) {
  return make_reader(scope, "TFRecordReaderV2", {{"compression_type", to_string(compression)}});
}

Reader fixed_length_record_reader(Scope scope, int64_t record_bytes, const FixedLengthReaderOptions& options) {
  return make_reader(scope, "FixedLengthRecordReaderV2",
                     {{"record_bytes", record_bytes},
                      {"header_bytes", options.header_bytes},
                      {"footer_bytes", options.footer_bytes},
                      {"hop_bytes", options.hop_bytes},
                      {"encoding", to_string(options.compression)}});
}

}  // namespace runnel::data
