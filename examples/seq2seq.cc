// Learns to rewrite dates such as "Friday, 3 March 1995" as "1995-03-03", a character at a time, with attention, and
// then decodes new ones by beam search.

#include <chrono>
#include <random>

#include "runnel/runnel.h"
#include "support/example.h"

using namespace runnel;

namespace {

constexpr int batch_size = 64;
constexpr int characters = 128;  // ASCII, where 0 starts and ends a text.
constexpr int embedding_size = 32;
constexpr int units = 64;
constexpr int longest_date = 28;
constexpr int iso_length = 11;  // With the 0 that ends it.

struct Date {
  std::string spelled;
  std::string iso;
};

Date random_date(std::mt19937& random) {
  static const std::array<std::string, 12> months{"January",   "February", "March",    "April",
                                                  "May",       "June",     "July",     "August",
                                                  "September", "October",  "November", "December"};
  static const std::array<std::string, 7> weekdays{"Sunday",   "Monday", "Tuesday", "Wednesday",
                                                   "Thursday", "Friday", "Saturday"};
  const std::chrono::sys_days time(std::chrono::days(static_cast<int>(random() % 40'000) - 20'000));
  const std::chrono::year_month_day date(time);
  const int year(date.year());
  const unsigned month(date.month()), day(date.day());
  const std::string& name = months[month - 1];
  const std::array spellings{
      fmt::format("{}, {} {} {}", weekdays[std::chrono::weekday(time).c_encoding()], day, name, year),
      fmt::format("{} {}, {}", name, day, year), fmt::format("{} {} {}", day, name.substr(0, 3), year),
      fmt::format("{}.{}.{}", day, month, year)};
  return {spellings[random() % spellings.size()], fmt::format("{}-{:02}-{:02}", year, month, day)};
}

/// A row of character codes for each date, filled up with zeros.
Tensor encode(const std::vector<Date>& dates, std::string Date::* text, int width) {
  std::vector<int32_t> codes(dates.size() * width);
  for (int i = 0; i < std::ssize(dates); ++i) std::ranges::copy(dates[i].*text, &codes[i * width]);
  return tensor<int32_t>(codes, {std::ssize(dates), width});
}

void train_and_translate(int steps, const std::string& device) {
  Graph graph;
  const VariableStore store(graph, {.seed = 1});
  const auto source = placeholder<int32_t>(graph, "source", {-1, -1});
  const auto target = placeholder<int32_t>(graph, "target", {-1, -1});
  const auto lengths = math::reduce_sum(cast<int32_t>(source != 0), 1);
  const auto start = zeros_like(lengths);

  const auto table =
      get_variable<float>(graph, "embedding", {characters, embedding_size}, {.initializer = init::normal(0, 1)});
  const auto head = get_variable<float>(graph, "head", {units, characters});
  const auto embed = [&](const AnyOperand& tokens) { return nn::embedding_lookup(table, tokens); };
  const auto encoded =
      rnn::bidirectional_rnn(rnn::gru_cell(units / 2), rnn::gru_cell(units / 2), embed(source), {.lengths = lengths});
  const rnn::AttentionWrapper attending(rnn::gru_cell(units), rnn::luong_attention(units), {.layer_sizes = {units}});
  const rnn::Decoder decoder{.cell = attending(encoded.outputs, lengths),
                             .embed = embed,
                             .logits = [&](const AnyOperand& outputs) { return matmul(outputs, head); },
                             .end_token = 0};
  const rnn::State summary{concat({encoded.forward.state[0], encoded.backward.state[0]}, 1)};

  const auto loss = nn::sequence_loss(rnn::teacher_forcing(decoder, start, target, {summary}).outputs, target);
  const Operation update = train::Adam(0.01).minimize(loss, store.trainable());
  const rnn::Beams beams = rnn::beam_search(
      decoder, start,
      {.initial_state = summary, .max_length = 20, .width = 3, .length_penalty = rnn::google_penalty(0.6)});

  Session session(graph, {.device = device});
  session.run({}, initialize_variables(graph));
  std::mt19937 random(1);
  std::vector<Date> dates(batch_size);
  const auto draw_dates = [&] {
    std::ranges::generate(dates, [&] { return random_date(random); });
    return Feed(source, encode(dates, &Date::spelled, longest_date));
  };
  for (int step = 1; step <= steps; ++step) {
    const Tensor value = session.run({draw_dates(), {target, encode(dates, &Date::iso, iso_length)}}, loss, update);
    example::print_loss(step, steps, value.item<float>());
  }

  const auto [tokens, scores] = session.run({draw_dates()}, beams.tokens[{Slice{}, 0}], beams.scores[{Slice{}, 0}]);
  int right = 0;
  for (int i = 0; i < batch_size; ++i) {
    const auto row = tokens.values<int32_t>().subspan(i * tokens.shape()[1], tokens.shape()[1]);
    const std::string text(row.begin(), std::ranges::find(row, 0));
    right += text == dates[i].iso ? 1 : 0;
    if (i < 8) fmt::print("{:>28} -> {:<10}  score {:.3f}\n", dates[i].spelled, text, scores.values<float>()[i]);
  }
  fmt::print("{} of {} new dates are right\n", right, batch_size);
}

}  // namespace

int main(int argc, char** argv) {
  int steps = 400;
  std::string device = "cpu";
  return example::run(argc, argv, "Learns to rewrite dates.",
                      {{"--steps", &steps, "How many batches to train on"}, example::device_flag(device)},
                      [&] { train_and_translate(steps, device); });
}
