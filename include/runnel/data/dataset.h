#pragma once

// Input pipelines. See docs/datasets.md.

#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "runnel/data/iterator.h"

namespace runnel::detail {

template <class Result>
struct DatasetOfResult;
template <class T>
struct DatasetOfResult<Operand<T>> {
  using type = data::Dataset<T>;
};
template <class... T>
struct DatasetOfResult<std::tuple<Operand<T>...>> {
  using type = data::Dataset<T...>;
};
template <class T>
struct DatasetOfResult<std::vector<Operand<T>>> {
  using type = data::Dataset<>;
};

/// The dataset whose components are those of all of these.
template <class... Datasets>
struct Zipped;
template <class... T>
struct Zipped<data::Dataset<T...>> {
  using type = data::Dataset<T...>;
};
template <class... A, class... B, class... Rest>
struct Zipped<data::Dataset<A...>, data::Dataset<B...>, Rest...>
    : Zipped<std::conditional_t<sizeof...(A) == 0 || sizeof...(B) == 0, data::Dataset<>, data::Dataset<A..., B...>>,
             Rest...> {};

Operand<int64_t> cardinality_of(Scope scope, const Pipeline& pipeline);

}  // namespace runnel::detail

namespace runnel::data {

/// A sequence of elements, each with a component of each of these types. It is a cheap value that never changes, and
/// belongs to no environment: the same one works in a range-`for` and in any graph.
///
///     auto batches = data::from_slices<uint8_t, int64_t>(images, labels).shuffle(60'000).batch(128).prefetch();
///     for (auto [x, y] : batches) ...
///
/// A function that is given to it takes an element's operands. It is traced when the dataset is first used, and then
/// runs as a plan, so what it captures by reference must last until then. Its random functions give other numbers for
/// each element and pass.
template <class... T>
class Dataset {
 public:
  /// An operand, a tuple of operands, or for an `AnyDataset` a vector.
  using Element = typename detail::ElementType<T...>::type;
  using Count = Argument<int64_t>;

  explicit Dataset(detail::Pipeline pipeline) : pipeline_(std::move(pipeline)) {}
  /// Any dataset is an `AnyDataset`.
  template <class... U>
    requires(sizeof...(T) == 0)
  Dataset(const Dataset<U...>& typed) : pipeline_(typed.pipeline()) {}
  /// The same dataset with static types. Using it throws `InvalidArgument` unless they are right.
  template <class... U>
  Dataset<U...> as() const {
    return Dataset<U...>(pipeline_.expecting({dtype_of<U>...}));
  }

  /// What `f` gives for each element: an operand, or a tuple or vector of them.
  template <class F>
  auto map(F f, ParallelOptions options = {}) const {
    using Result = typename detail::DatasetOfResult<detail::ResultOn<Element, F>>::type;
    return Result(pipeline_.map(detail::owning_function<Element>(std::move(f)), options));
  }
  /// The elements for which `test` gives a true scalar.
  template <class F>
  Dataset filter(F test, ParallelOptions options = {}) const {
    return Dataset(pipeline_.filter(detail::owning_function<Element>(std::move(test)), options));
  }
  /// The elements before the first for which it does not.
  template <class F>
  Dataset take_while(F test) const {
    return Dataset(pipeline_.take_while(detail::owning_function<Element>(std::move(test))));
  }
  /// All the elements of the dataset that `f` gives for each element, one dataset after another.
  template <class F>
  auto flat_map(F f) const {
    return detail::ResultOn<Element, F>(pipeline_.flat_map(maker(std::move(f))));
  }
  /// The same, but several of those datasets take turns.
  template <class F>
  auto interleave(F f, InterleaveOptions options = {}) const {
    return detail::ResultOn<Element, F>(pipeline_.interleave(maker(std::move(f)), options));
  }
  /// Sorts the elements into windows by the int64 that `key` gives. Once one has `size` elements, or the input ends, it
  /// gives the elements of `reduce(key, window)`, where the window is a dataset.
  template <class Key, class Reduce>
  auto group_by_window(Key key, Reduce reduce, Count size) const {
    const auto erased = [reduce](const AnyOperand& shared, detail::Pipeline window) {
      return reduce(Operand<int64_t>(shared), Dataset(std::move(window))).pipeline();
    };
    return std::invoke_result_t<Reduce, Operand<int64_t>, Dataset>(
        pipeline_.group_by_window(detail::owning_function<Element>(std::move(key)), erased, std::move(size)));
  }
  /// Leaves out the elements that throw.
  Dataset ignore_errors() const { return Dataset(pipeline_.ignore_errors()); }
  /// Puts each element's number before its components.
  auto enumerate() const { return typename detail::Zipped<Dataset<int64_t>, Dataset>::type(pipeline_.enumerate()); }

  Dataset repeat(Count count = forever) const { return Dataset(pipeline_.repeat(std::move(count))); }
  /// The first `count` elements.
  Dataset take(Count count) const { return Dataset(pipeline_.take(std::move(count))); }
  /// All but those.
  Dataset skip(Count count) const { return Dataset(pipeline_.skip(std::move(count))); }
  /// Every `shards`th element, from `index` on.
  Dataset shard(Count shards, Count index) const {
    return Dataset(pipeline_.shard(std::move(shards), std::move(index)));
  }
  /// Draws each element at random from the next `buffer_size`.
  Dataset shuffle(Count buffer_size, ShuffleOptions options = {}) const {
    return Dataset(pipeline_.shuffle(std::move(buffer_size), options));
  }
  /// These elements, and then those of `rest`.
  Dataset concatenate(const Dataset& rest) const { return Dataset(pipeline_.concatenate(rest.pipeline())); }

  /// Stacks each `size` elements along a new first axis.
  Dataset batch(Count size, BatchOptions options = {}) const {
    return Dataset(pipeline_.batch(std::move(size), options));
  }
  /// The same for elements of several sizes, which are padded at their ends.
  Dataset padded_batch(Count size, PaddingOptions options = {}) const {
    return Dataset(pipeline_.padded_batch(std::move(size), std::move(options)));
  }
  /// Batches that start `shift` elements apart, and so may overlap.
  Dataset window(Count size, Count shift, BatchOptions options = {}) const {
    return Dataset(pipeline_.window(std::move(size), std::move(shift), options));
  }
  /// The rows of each element.
  Dataset unbatch() const { return Dataset(pipeline_.unbatch()); }

  /// Makes the next elements in the background, while the consumer works.
  Dataset prefetch(Count count = automatic) const { return Dataset(pipeline_.prefetch(std::move(count))); }
  /// Keeps the elements of the first whole pass for the later ones: in memory, or in the folder "PATH.cache".
  Dataset cache(Argument<std::string> path = "") const { return Dataset(pipeline_.cache(std::move(path))); }
  /// The same in compressed files under `folder`, which are used again only by a pipeline that is equal up to here.
  Dataset snapshot(Argument<std::string> folder) const { return Dataset(pipeline_.snapshot(std::move(folder))); }

  /// A new place at its beginning.
  Iterator<T...> iterator(Scope scope = default_environment()) const { return {scope, *this}; }
  /// The types and shapes of its components.
  std::vector<TensorSpec> specs(Scope scope = default_environment()) const { return pipeline_.build(scope).specs; }
  /// The variant that dataset ops take.
  Operand<Variant> handle(Scope scope = default_environment()) const {
    return Operand<Variant>(pipeline_.build(scope).handle);
  }
  /// The number of elements, -1 if they never end, or -2 if only a pass over them would tell.
  Operand<int64_t> cardinality(Scope scope = default_environment()) const {
    return detail::cardinality_of(scope, pipeline_);
  }
  const detail::Pipeline& pipeline() const { return pipeline_; }

  /// One pass over a dataset, for a range-`for`.
  class Pass {
   public:
    using value_type = Element;
    using difference_type = std::ptrdiff_t;

    explicit Pass(Iterator<T...> iterator) : iterator_(std::move(iterator)), element_(iterator_.try_next()) {}

    Pass begin() const { return *this; }
    static std::default_sentinel_t end() { return {}; }
    const Element& operator*() const { return element_.value(); }  // NOLINT(bugprone-unchecked-optional-access)
    Pass& operator++() {
      element_ = iterator_.try_next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !element_; }

   private:
    Iterator<T...> iterator_;
    std::optional<Element> element_;
  };

  /// A pass whose operands belong to this eager environment: `for (auto x : dataset.in(eager))`.
  Pass in(Scope eager) const { return Pass(iterator(eager)); }
  Pass begin() const { return in(default_environment()); }
  static std::default_sentinel_t end() { return {}; }

 private:
  template <class F>
  static detail::Pipeline::Maker maker(F f) {
    return [f = std::move(f)](std::span<const AnyOperand> operands) {
      return detail::call_on_element<Element>(f, operands).pipeline();
    };
  }

  detail::Pipeline pipeline_;
};

/// A dataset whose types are known only at run time. Its elements are vectors of operands.
using AnyDataset = Dataset<>;

/// The components of all of them, element by element, until the shortest ends.
template <class... Datasets>
typename detail::Zipped<Datasets...>::type zip(const Datasets&... inputs) {
  return typename detail::Zipped<Datasets...>::type(detail::Pipeline::zip({inputs.pipeline()...}));
}
AnyDataset zip(const std::vector<AnyDataset>& inputs);

}  // namespace runnel::data

namespace runnel::detail {

template <class... T>
std::vector<Pipeline> pipelines_of(const std::vector<data::Dataset<T...>>& datasets) {
  std::vector<Pipeline> pipelines;
  for (const data::Dataset<T...>& dataset : datasets) pipelines.push_back(dataset.pipeline());
  return pipelines;
}

}  // namespace runnel::detail

namespace runnel::data {

/// For each index in `choices`, the next element of that one of `inputs`. One that has ended is passed over.
template <class... T>
Dataset<T...> choose_from(const std::vector<Dataset<T...>>& inputs, const Dataset<int64_t>& choices) {
  return Dataset<T...>(detail::Pipeline::choose(detail::pipelines_of(inputs), choices.pipeline()));
}

/// The same with random choices, in proportion to `weights` or else evenly, until all have ended.
template <class... T>
Dataset<T...> sample_from(const std::vector<Dataset<T...>>& inputs, std::vector<double> weights = {},
                          ShuffleOptions options = {}) {
  return Dataset<T...>(detail::Pipeline::sample(detail::pipelines_of(inputs), std::move(weights), options));
}

}  // namespace runnel::data
