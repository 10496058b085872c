// JSON is read as a stream of events, straight into tensors: a tree of it would take several times the memory.

#include <istream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "runnel/cli/convert.h"
#include "runnel/cli/input_files.h"
#include "runnel/data/data_files.h"

namespace runnel::cli {
namespace {

using Json = nlohmann::json;

/// Lets the parser read a file a piece at a time.
class FileBuffer : public std::streambuf {
 public:
  explicit FileBuffer(const std::string& path) : stream_(path, Compression::none) {
    data::start_text(stream_);
    if (stream_.peek(1).empty()) throw DataLoss("'{}' is empty", path);
  }

 private:
  int_type underflow() override {
    const std::string_view piece = stream_.peek(1);
    if (piece.empty()) return traits_type::eof();
    stream_.consume(piece.size());
    char* const start = const_cast<char*>(piece.data());
    setg(start, start, start + piece.size());
    return traits_type::to_int_type(*start);
  }

  ByteStream stream_;
};

/// The values of one input. Lists at the same depth must have the same length.
class NestedLists {
 public:
  explicit NestedLists(const ModelTensor& input) : input_(input), values_(input) {}

  bool is_complete() const { return has_started_ && open_.empty(); }
  /// How many items the outermost list has so far.
  int64_t rows() const { return open_.empty() ? 0 : open_[0]; }

  void open() {
    if (std::ssize(open_) == rank_) fail("there is a list where other items are single values");
    has_started_ = true;
    open_.push_back(0);
    if (sizes_.size() < open_.size()) sizes_.push_back(unknown);
  }

  void close() {
    const int64_t count = open_.back();
    open_.pop_back();
    int64_t& size = sizes_[open_.size()];
    if (size != unknown && size != count) {
      fail(fmt::format("the list has {} items, and earlier ones have {}. Pad them to one length", count, size));
    }
    size = count;
    if (!open_.empty()) ++open_.back();
  }

  template <class Add>
  void add(const Add& add_to) {
    if (open_.size() != sizes_.size()) fail("there is a single value where other items are lists");
    has_started_ = true;
    rank_ = std::ssize(open_);
    try {
      add_to(values_);
    } catch (const Error& error) {
      fail(error.message());
    }
    if (!open_.empty()) ++open_.back();
  }

  [[noreturn]] void fail(std::string_view problem) const {
    std::string place = input_.key;
    for (const int64_t index : open_) place += fmt::format("[{}]", index);
    throw InvalidArgument("at {}: {}", place, problem);
  }

  Tensor finish() { return values_.finish(sizes_); }

 private:
  const ModelTensor& input_;
  TensorBuilder values_;
  std::vector<int64_t> open_;  // The items so far of each list that has not ended.
  std::vector<int64_t> sizes_;
  int64_t rank_ = unknown;
  bool has_started_ = false;
};

/// Takes nlohmann's events. A document is one input's values, an object of each input's values, or a list of such
/// objects that are a row each. Any of those may be under the key "instances" or "inputs".
class JsonReader {
 public:
  explicit JsonReader(const InputRequest& request) : request_(request), whole_input_(request.sole) {}

  bool null() {
    return add([](TensorBuilder&) { throw InvalidArgument(R"(null is not a value. Write "NaN" if that is meant)"); });
  }
  bool boolean(bool value) {
    return add([&](TensorBuilder& to) { to.add_exact(value); });
  }
  bool number_integer(int64_t value) {
    return add([&](TensorBuilder& to) { to.add_exact(value); });
  }
  bool number_unsigned(uint64_t value) {
    return add([&](TensorBuilder& to) { to.add_exact(value); });
  }
  bool number_float(double value, const std::string& /*text*/) {
    return add([&](TensorBuilder& to) { to.add_rounded(value); });
  }
  bool string(const std::string& text) {
    if (std::exchange(is_signature_next_, false) && !text.empty() && text != request_.signature.key) {
      throw InvalidArgument("its signature_name is '{0}'. Add --signature {0}.", text);
    }
    return add([&](TensorBuilder& to) { to.add_text(text); });
  }
  static bool binary(const Json::binary_t& /*bytes*/) { return false; }

  bool start_array(size_t /*size*/) {
    if (state_ == State::whole) {
      state_ = State::first_item;
    } else if (NestedLists* lists = values()) {
      lists->open();
    }
    return go_deeper();
  }

  bool end_array() {
    if (state_ == State::rows) {
      end_rows();
    } else if (NestedLists* lists = values()) {
      lists->close();
    }
    --depth_;
    return end_item();
  }

  bool start_object(size_t /*size*/) {
    if (state_ == State::values && target_) {
      target_->fail(R"(an object is not a value. In place of {"b64": ...}, give the file itself)");
    }
    if (state_ == State::first_item || state_ == State::rows) ++row_;
    if (state_ != State::values) state_ = State::keys;
    return go_deeper();
  }

  bool end_object() {
    --depth_;
    if (state_ == State::keys && row_ > 0) state_ = State::rows;
    return end_item();
  }

  bool key(const std::string& name) {
    if (state_ == State::values) return true;
    const ModelTensor* input = request_.find(name);
    if (depth_ == 1 && (name == "instances" || name == "inputs")) {
      whole_input_ = input ? input : request_.sole;
      state_ = State::whole;
      return true;
    }
    is_signature_next_ = !input && depth_ == 1 && name == "signature_name";
    if (!input && !is_signature_next_ && unused_.size() < max_unused_keys) unused_.insert(name);
    start_values(input, depth_);
    return true;
  }

  static bool parse_error(size_t /*offset*/, const std::string& token, const Json::exception& error) {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    const bool is_not_finite = token.ends_with('N') || token.ends_with('I');
    throw InvalidArgument("{:.250}{}", message,
                          is_not_finite          ? R"(. JSON needs quotes around "NaN" and "Infinity")"
                          : token.ends_with('`') ? ". Remove the code fence"
                                                 : "");
  }

  std::vector<FileValue> finish() {
    request_.report_unused(!lists_.empty(), "keys", std::vector(unused_.begin(), unused_.end()));
    std::vector<FileValue> values;
    for (auto& [input, lists] : lists_) values.push_back({input, lists.finish(), request_.path});
    return values;
  }

 private:
  /// What comes next.
  enum class State : uint8_t {
    whole,       // Any form of document.
    first_item,  // That of a list, which is one of rows if this is an object.
    rows,
    keys,
    values,  // Those of `target_`, or to be passed over if that is null.
  };

  static constexpr int max_depth = 200;
  static constexpr size_t max_unused_keys = 1000;

  bool go_deeper() {
    if (++depth_ > max_depth) throw InvalidArgument("its lists and objects are nested more than {} deep", max_depth);
    return true;
  }

  void start_values(const ModelTensor* input, int depth) {
    state_ = State::values;
    values_depth_ = depth;
    target_ = input ? &lists_.try_emplace(input, *input).first->second : nullptr;
    if (!target_) return;
    if (target_->is_complete() || (row_ > 0 && target_->rows() == row_)) {
      throw InvalidArgument("'{}' is given twice", input->key);
    }
    if (row_ > 0) check_rows(*input, *target_, row_ - 1);
    if (row_ == 1) target_->open();
  }

  /// Where an item that is not an object goes.
  NestedLists* values() {
    if (state_ == State::values) return target_;
    if (state_ == State::rows) throw InvalidArgument("item {} of its list is not an object, as the first is", row_ + 1);
    const bool is_list = state_ == State::first_item;
    start_values(whole_input_ ? whole_input_ : &request_.sole_input(), depth_ - is_list);
    if (is_list) target_->open();
    return target_;
  }

  template <class Add>
  bool add(const Add& add_to) {
    if (NestedLists* lists = values()) lists->add(add_to);
    return end_item();
  }

  bool end_item() {
    if (state_ == State::values && depth_ == values_depth_) state_ = State::keys;
    return true;
  }

  static void check_rows(const ModelTensor& input, const NestedLists& lists, int64_t rows) {
    if (lists.rows() != rows) throw InvalidArgument("item {} of its list has no '{}'", lists.rows() + 1, input.key);
  }

  void end_rows() {
    for (auto& [input, lists] : lists_) {
      if (lists.is_complete()) continue;
      check_rows(*input, lists, row_);
      lists.close();
    }
    row_ = 0;
    state_ = State::keys;
  }

  const InputRequest& request_;
  const ModelTensor* whole_input_;
  std::map<const ModelTensor*, NestedLists> lists_;
  std::set<std::string> unused_;
  State state_ = State::whole;
  NestedLists* target_ = nullptr;
  int depth_ = 0;
  int values_depth_ = 0;
  int64_t row_ = 0;  // From 1, inside a list of rows.
  bool is_signature_next_ = false;
};

}  // namespace

std::vector<FileValue> read_json(const InputRequest& request) {
  FileBuffer buffer(request.path);
  std::istream text(&buffer);
  JsonReader reader(request);
  try {
    Json::sax_parse(text, &reader, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  } catch (...) {
    rethrow_with_context(fmt::format("cannot read '{}'", request.path));
  }
  return reader.finish();
}

}  // namespace runnel::cli
