#include "runnel/ops/io/reader.h"

#include <array>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace runnel {
namespace {

enum StateField : uint8_t { started = 1, completed, produced, current_work, source_offset, source_count, field_limit };

struct SavedState {
  std::array<int64_t, field_limit> numbers{};
  std::string work;
};

std::optional<SavedState> parse_state(std::string_view bytes) {
  SavedState state;
  try {
    for (protozero::pbf_reader fields(bytes.data(), bytes.size()); fields.next();) {
      const uint32_t field = fields.tag();
      if (field == current_work && fields.wire_type() == protozero::pbf_wire_type::length_delimited) {
        state.work = fields.get_string();
      } else if (field < field_limit && fields.wire_type() == protozero::pbf_wire_type::varint) {
        state.numbers[field] = fields.get_int64();
        if (state.numbers[field] < 0 || state.numbers[field] > INT64_MAX / 2) return std::nullopt;
      } else {
        return std::nullopt;
      }
    }
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
  const int64_t open_units = state.numbers[started] - state.numbers[completed];
  return open_units == 0 || open_units == 1 ? std::optional(state) : std::nullopt;
}

}  // namespace

void Reader::read_from_source(int64_t count, Records& records) {
  std::string key;
  std::string value;
  while (progress_.source && std::ssize(records.keys) < count) {
    const bool has_record = progress_.source->next(key, value);
    if (has_record) {
      records.keys.push_back(std::exchange(key, {}));
      records.values.push_back(std::exchange(value, {}));
      ++progress_.records_produced;
    }
    if (!has_record || progress_.source->is_spent()) {
      progress_.source.reset();
      ++progress_.units_completed;
    }
  }
}

Reader::Records Reader::read(int64_t count, NextWork next_work, Resources& resources) {
  const std::scoped_lock lock(mutex_);
  Records records;
  while (records.keys.empty() && count > 0) {
    if (!progress_.source) {
      std::optional<std::string> work = next_work();
      if (!work) break;
      progress_.work = *std::move(work);
      progress_.source = open_(progress_.work, resources);
      resources.notify();  // Other reads that wait for work can share this.
    }
    try {
      read_from_source(count, records);
    } catch (const DataLoss&) {
      if (records.keys.empty()) throw;
    }
  }
  return records;
}

int64_t Reader::records_produced() const {
  const std::scoped_lock lock(mutex_);
  return progress_.records_produced;
}

int64_t Reader::units_completed() const {
  const std::scoped_lock lock(mutex_);
  return progress_.units_completed;
}

void Reader::reset() {
  const std::scoped_lock lock(mutex_);
  progress_ = {};
}

std::string Reader::serialize() const {
  const std::scoped_lock lock(mutex_);
  std::string bytes;
  protozero::pbf_writer fields(bytes);
  const auto add = [&](StateField field, uint64_t number) {
    if (number != 0) fields.add_uint64(field, number);
  };
  add(started, progress_.units_completed + (progress_.source ? 1 : 0));
  add(completed, progress_.units_completed);
  add(produced, progress_.records_produced);
  if (!progress_.work.empty()) fields.add_bytes(current_work, progress_.work);
  const RecordSource::Position position = progress_.source ? progress_.source->position() : RecordSource::Position{};
  add(source_offset, position.offset);
  add(source_count, position.count);
  return bytes;
}

void Reader::restore(std::string_view bytes, Resources& resources) {
  const std::scoped_lock lock(mutex_);
  progress_ = {};
  const std::optional<SavedState> state = parse_state(bytes);
  if (!state) throw InvalidArgument("{:?} is not a state that ReaderSerializeState gave", bytes.substr(0, 100));
  Progress restored{
      .units_completed = state->numbers[completed], .records_produced = state->numbers[produced], .work = state->work};
  if (state->numbers[started] > restored.units_completed) {
    restored.source = open_(restored.work, resources);
    restored.source->seek({.offset = static_cast<uint64_t>(state->numbers[source_offset]),
                           .count = static_cast<uint64_t>(state->numbers[source_count])});
  }
  progress_ = std::move(restored);
  resources.notify();
}

}  // namespace runnel
