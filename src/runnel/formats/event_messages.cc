// The messages of event files. The field numbers are those of TensorFlow's event.proto and summary.proto.

#include "runnel/formats/events.h"
#include "runnel/formats/tensor_bytes.h"
#include "runnel/formats/wire_fields.h"

namespace runnel {
namespace {

enum ValueField : uint8_t {
  tag_field = 1,
  number_field = 2,
  image_field = 4,
  histogram_field = 5,
  audio_field = 6,
  node_name_field = 7,
  tensor_field = 8,
  metadata_field = 9,
};

constexpr uint32_t source_field = 10;

std::string serialize_histogram(const Histogram& histogram) {
  FieldWriter message;
  message.real(1, histogram.min).real(2, histogram.max).real(3, histogram.count);
  message.real(4, histogram.sum).real(5, histogram.sum_of_squares);
  return message.reals(6, histogram.limits).reals(7, histogram.counts).take();
}

Histogram parse_histogram(std::string_view bytes) {
  Histogram histogram;
  FieldReader::for_each(bytes, "HistogramProto", [&](FieldReader& field) {
    return field.real(1, histogram.min) || field.real(2, histogram.max) || field.real(3, histogram.count) ||
           field.real(4, histogram.sum) || field.real(5, histogram.sum_of_squares) ||
           field.reals(6, histogram.limits) || field.reals(7, histogram.counts);
  });
  return histogram;
}

std::string serialize_image(const EncodedImage& image) {
  FieldWriter message;
  message.integer(1, image.height).integer(2, image.width).integer(3, image.channels);
  return message.text(4, image.bytes).take();
}

EncodedImage parse_image(std::string_view bytes) {
  EncodedImage image;
  FieldReader::for_each(bytes, "Summary.Image", [&](FieldReader& field) {
    return field.integer(1, image.height) || field.integer(2, image.width) || field.integer(3, image.channels) ||
           field.text(4, image.bytes);
  });
  return image;
}

std::string serialize_audio(const EncodedAudio& audio) {
  FieldWriter message;
  message.single(1, audio.sample_rate).integer(2, audio.channels).integer(3, audio.frames);
  return message.text(4, audio.bytes).text(5, audio.content_type).take();
}

EncodedAudio parse_audio(std::string_view bytes) {
  EncodedAudio audio;
  FieldReader::for_each(bytes, "Summary.Audio", [&](FieldReader& field) {
    return field.single(1, audio.sample_rate) || field.integer(2, audio.channels) || field.integer(3, audio.frames) ||
           field.text(4, audio.bytes) || field.text(5, audio.content_type);
  });
  return audio;
}

std::string serialize_value(const SummaryValue& value) {
  FieldWriter message;
  message.text(tag_field, value.tag);
  if (const auto* number = std::get_if<float>(&value.content)) message.single(number_field, *number);
  if (const auto* image = std::get_if<EncodedImage>(&value.content)) {
    message.message(image_field, serialize_image(*image));
  }
  if (const auto* histogram = std::get_if<Histogram>(&value.content)) {
    message.message(histogram_field, serialize_histogram(*histogram));
  }
  if (const auto* audio = std::get_if<EncodedAudio>(&value.content)) {
    message.message(audio_field, serialize_audio(*audio));
  }
  message.text(node_name_field, value.node_name);
  if (const auto* tensor = std::get_if<Tensor>(&value.content)) {
    message.message(tensor_field, serialize_tensor(*tensor));
  }
  if (value.metadata) message.message(metadata_field, serialize_summary_metadata(*value.metadata));
  return message.take();
}

SummaryValue parse_value(std::string_view bytes) {
  SummaryValue value;
  FieldReader::for_each(bytes, "Summary.Value", [&](FieldReader& field) {
    if (float number = 0; field.single(number_field, number)) {
      value.content = number;
      return true;
    }
    std::string_view inner;
    if (!field.text(field.number(), inner)) return false;
    if (field.number() == tag_field) value.tag = inner;
    if (field.number() == image_field) value.content = parse_image(inner);
    if (field.number() == histogram_field) value.content = parse_histogram(inner);
    if (field.number() == audio_field) value.content = parse_audio(inner);
    if (field.number() == node_name_field) value.node_name = inner;
    if (field.number() == tensor_field) value.content = parse_tensor(inner);
    if (field.number() == metadata_field) value.metadata = parse_summary_metadata(inner);
    return true;
  });
  return value;
}

void for_each_value(std::string_view summary, FunctionRef<void(std::string_view)> use) {
  FieldReader::for_each(summary, "Summary", [&](FieldReader& field) { return field.message(1, use); });
}

/// The text in field 1 of a message.
std::string first_text(std::string_view bytes, std::string_view type) {
  std::string text;
  FieldReader::for_each(bytes, type, [&](FieldReader& field) { return field.text(1, text); });
  return text;
}

bool is_content_field(uint32_t number) {
  return number >= static_cast<uint32_t>(Event::Kind::file_version) &&
         number <= static_cast<uint32_t>(Event::Kind::meta_graph);
}

}  // namespace

std::string serialize_summary(std::span<const SummaryValue> values) {
  FieldWriter message;
  for (const SummaryValue& value : values) message.message(1, serialize_value(value));
  return message.take();
}

std::vector<SummaryValue> parse_summary(std::string_view bytes) {
  std::vector<SummaryValue> values;
  for_each_value(bytes, [&](std::string_view value) { values.push_back(parse_value(value)); });
  return values;
}

std::vector<std::string> summary_tags(std::string_view bytes) {
  std::vector<std::string> tags;
  for_each_value(bytes, [&](std::string_view value) { tags.push_back(first_text(value, "Summary.Value")); });
  return tags;
}

std::string serialize_summary_metadata(const SummaryMetadata& metadata) {
  FieldWriter message;
  message.text(1, FieldWriter().text(1, metadata.plugin).text(2, metadata.plugin_content).take());
  return message.text(2, metadata.display_name).text(3, metadata.description).integer(4, metadata.data_class).take();
}

SummaryMetadata parse_summary_metadata(std::string_view bytes) {
  SummaryMetadata metadata;
  std::string_view plugin;
  FieldReader::for_each(bytes, "SummaryMetadata", [&](FieldReader& field) {
    return field.text(1, plugin) || field.text(2, metadata.display_name) || field.text(3, metadata.description) ||
           field.integer(4, metadata.data_class);
  });
  FieldReader::for_each(plugin, "SummaryMetadata.PluginData", [&](FieldReader& field) {
    return field.text(1, metadata.plugin) || field.text(2, metadata.plugin_content);
  });
  return metadata;
}

std::string serialize_session_log(const SessionLog& log) {
  return FieldWriter()
      .integer(1, static_cast<int>(log.status))
      .text(2, log.checkpoint_path)
      .text(3, log.message)
      .take();
}

SessionLog parse_session_log(std::string_view bytes) {
  SessionLog log;
  FieldReader::for_each(bytes, "SessionLog", [&](FieldReader& field) {
    return field.integer(1, log.status) || field.text(2, log.checkpoint_path) || field.text(3, log.message);
  });
  return log;
}

double wall_time_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::vector<SummaryValue> Event::values() const {
  return kind == Kind::summary ? parse_summary(content) : std::vector<SummaryValue>();
}

std::string serialize_event(const Event& event) {
  FieldWriter message;
  message.real(1, event.wall_time).integer(2, event.step);
  if (event.kind != Event::Kind::none) message.message(static_cast<uint32_t>(event.kind), event.content);
  return message.text(source_field, FieldWriter().text(1, event.source).take()).take();
}

Event parse_event(std::string_view bytes) {
  Event event{.wall_time = 0};
  std::string_view source;
  FieldReader::for_each(bytes, "Event", [&](FieldReader& field) {
    if (is_content_field(field.number()) && field.text(field.number(), event.content)) {
      event.kind = static_cast<Event::Kind>(field.number());
      return true;
    }
    return field.real(1, event.wall_time) || field.integer(2, event.step) || field.text(source_field, source);
  });
  event.source = first_text(source, "SourceMetadata");
  return event;
}

}  // namespace runnel
