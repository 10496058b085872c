#include "runnel/formats/message_schema.h"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/util/json_util.h>
#include <google/protobuf/util/type_resolver.h>
#include <google/protobuf/util/type_resolver_util.h>

#include "runnel/formats/messages.h"
#include "runnel/formats/text_format.h"

namespace runnel {
namespace {

namespace pb = google::protobuf;
using Field = pb::FieldDescriptor;

/// Without one of these, protobuf logs.
class FirstSchemaError final : public pb::DescriptorPool::ErrorCollector {
 public:
  void AddError(const std::string& file, const std::string& /*element*/, const pb::Message* /*descriptor*/,
                ErrorLocation /*location*/, const std::string& message) override {
    if (text.empty()) text = fmt::format("{}: {}", file, message);
  }

  std::string text;
};

void add_descriptor_set(std::string_view bytes, pb::DescriptorPool& pool) {
  pb::FileDescriptorSet set;
  if (!parse_message(bytes, set)) throw InvalidArgument("the descriptor source is not a binary FileDescriptorSet");
  FirstSchemaError error;
  for (const pb::FileDescriptorProto& file : set.file()) {
    if (pool.BuildFileCollectingErrors(file, &error)) continue;
    throw InvalidArgument("the descriptor source cannot be used ({}). Make it with protoc --include_imports.",
                          error.text);
  }
}

const pb::DescriptorPool& described_pool() {
  static constexpr char descriptor_set[] =
#include "runnel/proto/described.inc"
      ;
  static const pb::DescriptorPool* const pool = [] {
    auto* built = new pb::DescriptorPool;
    add_descriptor_set({descriptor_set, sizeof(descriptor_set) - 1}, *built);
    return built;
  }();
  return *pool;
}

const pb::Descriptor* find_local_type(const std::string& type) {
  constexpr std::string_view their_package = "tensorflow.";
  const pb::DescriptorPool& linked = *pb::DescriptorPool::generated_pool();
  if (const pb::Descriptor* found = linked.FindMessageTypeByName(type)) return found;
  if (!type.starts_with(their_package)) return nullptr;
  if (const pb::Descriptor* found = described_pool().FindMessageTypeByName(type)) return found;
  return linked.FindMessageTypeByName("runnel.proto." + type.substr(their_package.size()));
}

SchemaField::Encoding encoding_of(const Field& field) {
  switch (field.type()) {
    case Field::TYPE_DOUBLE:
    case Field::TYPE_FLOAT:
    case Field::TYPE_FIXED32:
    case Field::TYPE_FIXED64:
    case Field::TYPE_SFIXED32:
    case Field::TYPE_SFIXED64:
      return SchemaField::Encoding::fixed;
    case Field::TYPE_SINT32:
    case Field::TYPE_SINT64:
      return SchemaField::Encoding::zigzag;
    case Field::TYPE_STRING:
    case Field::TYPE_BYTES:
    case Field::TYPE_MESSAGE:
      return SchemaField::Encoding::bytes;
    case Field::TYPE_GROUP:
      return SchemaField::Encoding::group;
    default:
      return SchemaField::Encoding::varint;
  }
}

Tensor default_of(const Field& field) {
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return scalar(field.default_value_int32());
    case Field::CPPTYPE_INT64:
      return scalar(field.default_value_int64());
    case Field::CPPTYPE_UINT32:
      return scalar(field.default_value_uint32());
    case Field::CPPTYPE_UINT64:
      return scalar(field.default_value_uint64());
    case Field::CPPTYPE_DOUBLE:
      return scalar(field.default_value_double());
    case Field::CPPTYPE_FLOAT:
      return scalar(field.default_value_float());
    case Field::CPPTYPE_BOOL:
      return scalar(field.default_value_bool());
    case Field::CPPTYPE_ENUM:
      return scalar(field.default_value_enum()->number());
    case Field::CPPTYPE_STRING:
      return scalar(field.default_value_string());
    default:
      return scalar(std::string());
  }
}

}  // namespace

struct MessageSchema::State {
  void use(const pb::Descriptor* found) {
    type = found;
    prototype = factory.GetPrototype(type);
    resolver.reset(pb::util::NewTypeResolverForDescriptorPool("types", type->file()->pool()));
  }

  pb::DescriptorPool own_pool;
  pb::DynamicMessageFactory factory;
  std::unique_ptr<pb::util::TypeResolver> resolver;
  const pb::Descriptor* type = nullptr;
  const pb::Message* prototype = nullptr;
};

MessageSchema::MessageSchema(const std::string& type) : state_(std::make_unique<State>()) {
  const pb::Descriptor* found = find_local_type(type);
  if (!found) {
    throw InvalidArgument("message type {:?} is not built in. Give a FileDescriptorSet as descriptor_source.", type);
  }
  state_->use(found);
}

MessageSchema::MessageSchema(const std::string& type, std::string_view descriptor_set)
    : state_(std::make_unique<State>()) {
  add_descriptor_set(descriptor_set, state_->own_pool);
  const pb::Descriptor* found = state_->own_pool.FindMessageTypeByName(type);
  if (!found) throw InvalidArgument("the descriptor source has no message type {:?}", type);
  state_->use(found);
}

MessageSchema::~MessageSchema() = default;

SchemaField MessageSchema::field(const std::string& name) const {
  const pb::Descriptor& type = *state_->type;
  const Field* found = type.FindFieldByName(name);
  if (!found) found = type.file()->pool()->FindExtensionByName(name);
  if (!found || found->containing_type() != &type) {
    throw InvalidArgument("message type {} has no field {:?}", type.full_name(), name);
  }
  return {.number = static_cast<uint32_t>(found->number()),
          .encoding = encoding_of(*found),
          .is_repeated = found->is_repeated(),
          .is_packed = found->is_packed(),
          .default_value = default_of(*found)};
}

std::string MessageSchema::from_text(const std::string& text) const {
  const std::unique_ptr<pb::Message> message(state_->prototype->New());
  if (const TextResult result = parse_exact_text(text, *message); !result) {
    throw DataLoss("it is not a {} in text format{}", state_->type->full_name(), result.mistake);
  }
  return serialize_message(*message);
}

std::string MessageSchema::sanitized(std::string_view bytes) const {
  const std::unique_ptr<pb::Message> message(state_->prototype->New());
  if (!parse_message(bytes, *message)) throw DataLoss("it is not a binary {}", state_->type->full_name());
  return serialize_message(*message);
}

std::string MessageSchema::from_json(std::string_view json) const {
  const std::string& name = state_->type->full_name();
  std::string bytes;
  const pb::util::Status status =
      pb::util::JsonToBinaryString(state_->resolver.get(), "types/" + name, {json.data(), json.size()}, &bytes);
  if (!status.ok()) throw InvalidArgument("it is not a {} in JSON: {}", name, status.message().as_string());
  return bytes;
}

}  // namespace runnel
