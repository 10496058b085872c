#include <algorithm>
#include <cstdio>

#include "runnel/base/log.h"
#include "runnel/c_api/description.h"
#include "runnel/c_api/devices.h"
#include "runnel/c_api/eager_context.h"
#include "runnel/formats/session_config.h"
#include "runnel/graph/scope.h"
#include "tensorflow/c/eager/c_api.h"

struct TFE_ContextOptions {
  runnel::SessionConfig config;
};

struct TFE_Op {
  TFE_Context* context = nullptr;
  TF_OperationDescription description;
  std::vector<runnel::AnyOperand> inputs;
  runnel::SmallVector<runnel::ArgType, 8> input_types;
  /// Its inputs are gone, but their types and the lists' lengths can still be asked about.
  bool has_run = false;
};

namespace runnel {
namespace {

TFE_Context& context_of(TFE_Context* context) { return not_null(context, "the context"); }

std::string checked_device(const char* name, const TFE_Context& context) {
  std::string device = name ? name : "";
  check_device_name(device, context.device());
  return device;
}

TFE_Op new_op(TFE_Context* context, const char* name) {
  std::string op_name = text_at(name, "the op's name");
  const Op* op = find_op(op_name);
  if (!op && !context_of(context).library()->find_function(op_name)) {
    throw NotFound("Runnel knows no op called '{}', and the context has no such function", op_name);
  }
  return {.context = &context_of(context), .description = {.op_name = std::move(op_name), .spec = {.op = op}}};
}

/// An op that has run may be given new inputs and run again.
void start_next_run(TFE_Op& op) {
  if (!std::exchange(op.has_run, false)) return;
  op.input_types.clear();
  op.description.list_lengths.clear();
}

void add_inputs(TFE_Op& op, std::span<TFE_TensorHandle* const> handles, std::optional<int> list_length) {
  if (std::ranges::count(handles, nullptr) > 0) throw InvalidArgument("an input's tensor handle is null");
  start_next_run(op);
  constexpr size_t usual_inputs = 4;
  op.inputs.reserve(usual_inputs);
  for (const TFE_TensorHandle* handle : handles) {
    op.inputs.push_back(handle->operand(op.context->eager()));
    op.input_types.push_back({handle->value->dtype()});
  }
  op.description.list_lengths.push_back(list_length);
}

/// As in TensorFlow, an input's type overrules the attribute that names it. cppflow sets those to their defaults.
std::pair<const Op*, Attrs> resolve(const TFE_Op& op) {
  const NodeSpec& spec = op.description.spec;
  const std::shared_ptr<const Graph> library = spec.op ? nullptr : op.context->library();
  auto resolved = op.description.resolve(library.get(), op.input_types, spec.attrs);
  for (const ArgDef& input : resolved.first->signature.inputs) {
    if (input.count_attr.empty()) resolved.second.erase(input.type_attr);
  }
  return resolved;
}

void log_placement(const TFE_Op& op, std::span<const AnyOperand> outputs) {
  const bool used_gpu = std::ranges::any_of(outputs, &AnyOperand::is_on_gpu);
  const std::string line =
      fmt::format("{} runs on {}\n", op.description.op_name, used_gpu ? gpu_device_name : cpu_device_name);
  if (!log_text(LogLevel::info, line)) std::fputs(line.c_str(), stderr);
}

Signature signature_of(const TFE_Op* op) {
  return signature_named(*not_null(op, "the op").context->library(), op->description.op_name);
}

int list_length(const TFE_Op* op, std::vector<ArgDef> Signature::* args, const char* name, TF_Status* status) {
  return size_with_status(status, [&] {
    const Signature signature = signature_of(op);
    const auto [resolved_op, attrs] = resolve(*op);
    const bool is_call = resolved_op->name() != signature.name;
    if (is_call) return arg_length(signature.*args, *attrs.get<FunctionName>("f").attrs, name);
    // Before the inputs are added, only the attributes that were set can say.
    if (op->input_types.empty()) return arg_length(signature.*args, attrs, name);
    return arg_length(signature.*args, resolve_attrs(signature, op->input_types, attrs), name);
  });
}

}  // namespace
}  // namespace runnel

using namespace runnel;

TFE_ContextOptions* TFE_NewContextOptions() { return new_handle<TFE_ContextOptions>(); }
void TFE_DeleteContextOptions(TFE_ContextOptions* options) { delete options; }

void TFE_ContextOptionsSetConfig(TFE_ContextOptions* options, const void* config, size_t length, TF_Status* status) {
  with_status(status, [&] { not_null(options, "the options").config = parse_config_proto(bytes_of(config, length)); });
}

// An op's errors come at once, its inputs go wherever it runs, and a step has no state, so these have nothing to
// change.
void TFE_ContextOptionsSetAsync(TFE_ContextOptions*, unsigned char) {}
void TFE_ContextOptionsSetDevicePlacementPolicy(TFE_ContextOptions*, TFE_ContextDevicePlacementPolicy) {}
void TFE_ContextStartStep(TFE_Context*) {}
void TFE_ContextEndStep(TFE_Context*) {}
void TFE_DeleteExecutor(TFE_Executor*) {}

void TFE_ContextSetLogDevicePlacement(TFE_Context* context, unsigned char enable, TF_Status* status) {
  with_status(status, [&] { context_of(context).logs_placement = enable != 0; });
}

TFE_Context* TFE_NewContext(const TFE_ContextOptions* options, TF_Status* status) {
  return with_status(
      status, [&] { return new TFE_Context(options_from_environment(options ? options->config : SessionConfig())); });
}

void TFE_DeleteContext(TFE_Context* context) { delete context; }
void TFE_ContextClearCaches(TFE_Context* context) { context->forget_plans(); }

TF_DeviceList* TFE_ContextListDevices(TFE_Context* context, TF_Status* status) {
  return with_status(status, [&] { return new_device_list(context_of(context).device()); });
}

void TFE_ContextAddFunction(TFE_Context* context, TF_Function* function, TF_Status* status) {
  with_status(status, [&] { context_of(context).add_function(not_null(function, "the function")); });
}

void TFE_ContextAddFunctionDef(TFE_Context* context, const char* message, size_t length, TF_Status* status) {
  with_status(status, [&] { context_of(context).add_function(parse_function(bytes_of(message, length))); });
}

void TFE_ContextRemoveFunction(TFE_Context* context, const char* name, TF_Status* status) {
  with_status(status, [&] { context_of(context).remove_function(text_at(name, "the name")); });
}

unsigned char TFE_ContextHasFunction(TFE_Context* context, const char* name) {
  return name && context->library()->find_function(name);
}

TFE_Op* TFE_NewOp(TFE_Context* context, const char* name, TF_Status* status) {
  return with_status(status, [&] { return new TFE_Op(new_op(context, name)); });
}

void TFE_OpReset(TFE_Op* op, const char* name, const char* device, TF_Status* status) {
  with_status(status, [&] {
    TFE_Op fresh = new_op(not_null(op, "the op").context, name);
    fresh.description.spec.device = checked_device(device, *fresh.context);
    *op = std::move(fresh);
  });
}

void TFE_DeleteOp(TFE_Op* op) { delete op; }

const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status) {
  return with_status(status, [&] { return not_null(op, "the op").description.op_name.c_str(); });
}

TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status) {
  return with_status(status, [&] { return not_null(op, "the op").context; });
}

void TFE_OpSetDevice(TFE_Op* op, const char* device, TF_Status* status) {
  with_status(status, [&] { op->description.spec.device = checked_device(device, *not_null(op, "the op").context); });
}

const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status) {
  return with_status(status, [&] { return not_null(op, "the op").description.spec.device.c_str(); });
}

void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status) {
  with_status(status, [&] { add_inputs(not_null(op, "the op"), {&input, 1}, std::nullopt); });
}

void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle** inputs, int count, TF_Status* status) {
  with_status(status, [&] { add_inputs(not_null(op, "the op"), checked_span(inputs, count, "inputs"), count); });
}

int TFE_OpGetInputLength(TFE_Op* op, const char* name, TF_Status* status) {
  return list_length(op, &Signature::inputs, name, status);
}

int TFE_OpGetOutputLength(TFE_Op* op, const char* name, TF_Status* status) {
  return list_length(op, &Signature::outputs, name, status);
}

TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* name, unsigned char* is_list, TF_Status* status) {
  return with_status(status, [&] {
    const Signature signature = signature_of(op);
    const auto attr = std::ranges::find(signature.attrs, text_at(name, "the name"), &AttrDef::name);
    if (attr == signature.attrs.end()) throw InvalidArgument("{} has no attribute '{}'", signature.name, name);
    not_null(is_list, "is_list") = attr->kind.starts_with("list(");
    return attr_type(attr->kind);
  });
}

void TFE_Execute(TFE_Op* op, TFE_TensorHandle** results, int* count, TF_Status* status) {
  with_status(status, [&] {
    const std::span<TFE_TensorHandle*> room = checked_span(results, not_null(count, "the count"), "results");
    TFE_Context& context = *not_null(op, "the op").context;
    std::optional<DeviceScope> placement;
    if (const std::string& device = op->description.spec.device; context.device() && !device.empty()) {
      placement.emplace(context.eager(), device);
    }
    start_next_run(*op);
    auto [resolved_op, attrs] = resolve(*op);
    const std::vector<AnyOperand> outputs = context.run(*resolved_op, op->inputs, op->input_types, std::move(attrs));
    if (context.logs_placement) log_placement(*op, outputs);
    if (outputs.size() > room.size()) {
      throw InvalidArgument("{} has {} outputs, and there is room for {}", op->description.op_name, outputs.size(),
                            room.size());
    }
    std::ranges::transform(outputs, room.begin(), TFE_TensorHandle::of);
    *count = static_cast<int>(outputs.size());
    op->inputs.clear();
    op->has_run = true;
  });
}

void TFE_OpSetAttrString(TFE_Op* op, const char* name, const void* value, size_t length) {
  TF_SetAttrString(&op->description, name, value, length);
}

void TFE_OpSetAttrInt(TFE_Op* op, const char* name, int64_t value) { TF_SetAttrInt(&op->description, name, value); }
void TFE_OpSetAttrFloat(TFE_Op* op, const char* name, float value) { TF_SetAttrFloat(&op->description, name, value); }

void TFE_OpSetAttrBool(TFE_Op* op, const char* name, unsigned char value) {
  TF_SetAttrBool(&op->description, name, value);
}

void TFE_OpSetAttrType(TFE_Op* op, const char* name, TF_DataType value) {
  TF_SetAttrType(&op->description, name, value);
}

void TFE_OpSetAttrShape(TFE_Op* op, const char* name, const int64_t* dims, int rank, TF_Status* status) {
  with_status(status, [&] { op->description.spec.attrs.set(text_at(name, "the name"), shape_from(dims, rank)); });
}

void TFE_OpSetAttrTensor(TFE_Op* op, const char* name, TF_Tensor* value, TF_Status* status) {
  TF_SetAttrTensor(&op->description, name, value, status);
}

void TFE_OpSetAttrFunctionName(TFE_Op* op, const char* name, const char* value, size_t length) {
  TF_SetAttrFuncName(&op->description, name, value, length);
}

void TFE_OpSetAttrStringList(TFE_Op* op, const char* name, const void* const* values, const size_t* lengths,
                             int count) {
  TF_SetAttrStringList(&op->description, name, values, lengths, count);
}

void TFE_OpSetAttrIntList(TFE_Op* op, const char* name, const int64_t* values, int count) {
  TF_SetAttrIntList(&op->description, name, values, count);
}

void TFE_OpSetAttrFloatList(TFE_Op* op, const char* name, const float* values, int count) {
  TF_SetAttrFloatList(&op->description, name, values, count);
}

void TFE_OpSetAttrBoolList(TFE_Op* op, const char* name, const unsigned char* values, int count) {
  TF_SetAttrBoolList(&op->description, name, values, count);
}

void TFE_OpSetAttrTypeList(TFE_Op* op, const char* name, const TF_DataType* values, int count) {
  TF_SetAttrTypeList(&op->description, name, values, count);
}

void TFE_OpSetAttrShapeList(TFE_Op* op, const char* name, const int64_t** dims, const int* ranks, int count,
                            TF_Status* status) {
  with_status(status, [&] {
    TF_SetAttrShapeList(&op->description, name, dims, ranks, count);
    if (op->description.error) std::rethrow_exception(op->description.error);
  });
}
