// A variable as TensorFlow's `VariableDef`.

#include "runnel/proto/saver.pb.h"
#include "runnel/variables/store_state.h"

namespace runnel {
namespace {

Dims dims_of(const google::protobuf::RepeatedField<int64_t>& values) {
  Dims dims;
  for (const int64_t value : values) dims.push_back(value);
  return dims;
}

}  // namespace

std::string AnyVariable::to_proto() const {
  if (handle_.is_eager()) throw FailedPrecondition("variable '{}' is eager, and a VariableDef names nodes", name_);
  proto::VariableDef message;
  message.set_variable_name(to_string(handle_.endpoint()));
  const AtTopLevel top(scope());
  const NameScope name(scope(), handle_.endpoint().node->name + "/Read");
  message.set_snapshot_name(to_string(read().endpoint()));
  message.set_is_resource(true);
  message.set_trainable(role_.trainable);
  if (const Node* assignment = initializer_.node()) {
    message.set_initializer_name(assignment->name);
    if (assignment->inputs.size() == 2) message.set_initial_value_name(to_string(assignment->inputs[1]));
  }
  if (role_.part) {
    proto::VariableDef::SaveSliceInfoDef& slice = *message.mutable_save_slice_info_def();
    slice.set_full_name(role_.part->whole_name);
    slice.mutable_full_shape()->Add(role_.part->whole_shape.begin(), role_.part->whole_shape.end());
    slice.mutable_var_offset()->Add(role_.part->start.begin(), role_.part->start.end());
    slice.mutable_var_shape()->Add(shape().begin(), shape().end());
  }
  return message.SerializeAsString();
}

AnyVariable AnyVariable::from_proto(Graph& graph, std::string_view variable_def) {
  proto::VariableDef message;
  if (!message.ParseFromString(std::string(variable_def))) throw InvalidArgument("the bytes are not a VariableDef");
  const AnyOperand handle = graph.operand(message.variable_name());
  VariableRole role{.trainable = message.trainable()};
  if (const auto& slice = message.save_slice_info_def(); message.has_save_slice_info_def()) {
    role.part = {slice.full_name(), dims_of(slice.full_shape()), dims_of(slice.var_offset())};
  }
  const Node* assignment = graph.find(message.initializer_name());
  return from_handle(handle, variable_name_of(*handle.endpoint().node), std::move(role),
                     assignment ? Operation(*assignment) : Operation());
}

std::string variable_name_of(const Node& handle) {
  for (const char* attr : {"debug_name", "shared_name"}) {
    std::string name = handle.attrs.get_or<std::string>(attr, "");
    if (name.ends_with('/')) name.pop_back();  // As Keras leaves it.
    if (!name.empty()) return name;
  }
  return handle.name;
}

}  // namespace runnel
