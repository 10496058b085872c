#include <algorithm>

#include "runnel/c_api/handles.h"
#include "runnel/formats/checkpoint.h"

struct TF_CheckpointReader {
  runnel::TensorSpec spec(const char* name) const { return reader.spec(runnel::text_at(name, "the name")); }

  runnel::CheckpointReader reader;
  std::vector<std::string> names = reader.names();
};

using namespace runnel;

TF_CheckpointReader* TF_NewCheckpointReader(const char* prefix, TF_Status* status) {
  return with_status(status, [&] { return new TF_CheckpointReader{CheckpointReader(text_at(prefix, "the prefix"))}; });
}

void TF_DeleteCheckpointReader(TF_CheckpointReader* reader) { delete reader; }
int TF_CheckpointReaderSize(TF_CheckpointReader* reader) { return static_cast<int>(reader->names.size()); }

int TF_CheckpointReaderHasTensor(TF_CheckpointReader* reader, const char* name) {
  return name && std::ranges::binary_search(reader->names, std::string_view(name));
}

const char* TF_CheckpointReaderGetVariable(TF_CheckpointReader* reader, int index) {
  return index >= 0 && index < std::ssize(reader->names) ? reader->names[index].c_str() : nullptr;
}

TF_DataType TF_CheckpointReaderGetVariableDataType(TF_CheckpointReader* reader, const char* name) {
  return with_status(nullptr, [&] { return to_data_type(reader->spec(name).dtype); });
}

int TF_CheckpointReaderGetVariableNumDims(TF_CheckpointReader* reader, const char* name) {
  return size_with_status(nullptr, [&] { return reader->spec(name).shape.rank(); });
}

void TF_CheckpointReaderGetVariableShape(TF_CheckpointReader* reader, const char* name, int64_t* dims, int rank,
                                         TF_Status* status) {
  with_status(status, [&] { copy_shape(not_null(reader, "the reader").spec(name).shape, dims, rank); });
}

TF_Tensor* TF_CheckpointReaderGetTensor(TF_CheckpointReader* reader, const char* name, TF_Status* status) {
  return with_status(
      status, [&] { return new_tensor_handle(not_null(reader, "the reader").reader.read(text_at(name, "the name"))); });
}
