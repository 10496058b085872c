#include "runnel/learn/training_record.h"

#include <cstring>

namespace runnel::learn {
namespace {

// Add one when a field changes, and go on reading the earlier ones. A record is written in the earliest that can hold
// it, so that older programs can read as many as possible.
constexpr int64_t first_version = 1;
constexpr int64_t version_with_ranks = 2;

/// Writes values or reads them back, so that one list of fields serves both.
class Transfer {
 public:
  Transfer() = default;
  explicit Transfer(std::string_view bytes) : is_reading_(true), unread_(bytes) {}

  std::string take_written() { return std::move(written_); }

  void operator()(TrainingRecord& record) {
    int64_t version = record.positions_of_ranks.empty() ? first_version : version_with_ranks;
    each(version);
    if (version < first_version || version > version_with_ranks) {
      throw DataLoss("the record of training is of version {}, which is unknown", version);
    }
    auto& [first_epoch, last_loss, steady_steps, is_cut_short] = record.call;
    each(record.histories, first_epoch, last_loss, steady_steps, is_cut_short, record.seconds, record.dataset,
         record.batches_in_epoch, record.averages.examples, record.averages.sums, record.metric_totals,
         record.positions);
    each(record.weights);
    if (version >= version_with_ranks) each(record.positions_of_ranks);
  }

 private:
  void each(auto&... values) { (move(values), ...); }

  void check_holds(uint64_t count) const {
    if (is_reading_ && count > unread_.size()) throw DataLoss("the record of training is cut off");
  }

  void move_bytes(void* data, size_t count) {
    check_holds(count);
    if (is_reading_) {
      std::memcpy(data, unread_.data(), count);
      unread_.remove_prefix(count);
    } else {
      written_.append(static_cast<const char*>(data), count);
    }
  }

  void move_size(auto& items) {
    auto size = static_cast<int64_t>(items.size());
    move(size);
    check_holds(size);
    items.resize(size);
  }

  void move(double& number) { move_bytes(&number, sizeof(number)); }
  void move(int64_t& number) { move_bytes(&number, sizeof(number)); }

  template <class Small>
    requires(sizeof(Small) == 1)
  void move(Small& value) {
    auto number = static_cast<int64_t>(value);
    move(number);
    value = static_cast<Small>(number);
  }

  void move(std::string& text) {
    move_size(text);
    move_bytes(text.data(), text.size());
  }

  template <class Item>
  void move(std::vector<Item>& items) {
    move_size(items);
    for (Item& item : items) move(item);
  }

  void move(Scores::Entry& entry) {
    auto& [name, value] = entry;
    std::vector<int64_t> sizes;
    std::vector<double> numbers;
    if (!is_reading_) {
      sizes.assign(value.shape().begin(), value.shape().end());
      numbers.assign(value.values<double>().begin(), value.values<double>().end());
    }
    each(name, sizes, numbers);
    if (is_reading_) value = Tensor::from<double>(numbers, Shape(std::span<const int64_t>(sizes)));
  }

  void move(Scores& scores) {
    std::vector<Scores::Entry> entries(scores.begin(), scores.end());
    move(entries);
    for (auto& [name, value] : entries) scores.set(std::move(name), std::move(value));
  }

  void move(History& history) { each(history.epochs, history.steps, history.seconds, history.reason); }

  bool is_reading_ = false;
  std::string_view unread_;
  std::string written_;
};

}  // namespace

std::string serialize_record(TrainingRecord& record) {
  Transfer writing;
  writing(record);
  return writing.take_written();
}

TrainingRecord parse_record(std::string_view bytes) {
  TrainingRecord record;
  Transfer reading(bytes);
  reading(record);
  return record;
}

}  // namespace runnel::learn
