#include "runnel/data/sources.h"

#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include "runnel/data/building.h"
#include "runnel/functions/callback.h"
#include "runnel/graph/sources.h"

namespace runnel::data {
namespace {

using Specs = std::vector<TensorSpec>;

AnyDataset of_components(const char* op, std::vector<AnyArgument> components, bool takes_rows) {
  return AnyDataset(Pipeline([op, components = std::move(components), takes_rows](Scope scope) {
    Operands inputs;
    Specs specs;
    for (const AnyArgument& component : components) {
      const AnyOperand& operand = inputs.emplace_back(component.operand(scope));
      const Shape& shape = operand.shape();
      specs.push_back({operand.dtype(), takes_rows && shape.rank() > 0 ? shape.slice(1, shape.rank()) : shape});
    }
    return apply_dataset_op(scope, op, inputs, std::move(specs));
  }));
}

/// A source whose op takes some paths, and then these values.
Pipeline of_files(const char* op, Paths paths, std::vector<Tensor> values, Specs specs = {{DType::string, {}}}) {
  return Pipeline([op, paths = std::move(paths), values = std::move(values), specs = std::move(specs)](Scope scope) {
    Operands inputs{paths.operand(scope, DType::string)};
    for (const Tensor& value : values) inputs.push_back(constant(scope, value));
    return apply_dataset_op(scope, op, inputs, specs, {{"_reads_as_saved", true}});
  });
}

Tensor default_buffer_size() { return scalar<int64_t>(1 << 18); }

/// The generators of the passes that are under way, by number.
class Generators {
 public:
  explicit Generators(std::function<Generator()> start) : start_(std::move(start)) {}

  std::vector<Tensor> start() {
    const std::scoped_lock lock(mutex_);
    running_[++count_] = std::make_shared<Generator>(start_());
    return {scalar(count_)};
  }
  std::vector<Tensor> next(const Tensor& pass) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Generator> generator = running_.at(pass.item<int64_t>());
    lock.unlock();
    std::optional<std::vector<Tensor>> element = (*generator)();
    if (!element) throw OutOfRange("the generator has ended");
    return std::move(*element);
  }
  std::vector<Tensor> finish(const Tensor& pass) {
    const std::scoped_lock lock(mutex_);
    running_.erase(pass.item<int64_t>());
    return {pass};
  }

 private:
  std::function<Generator()> start_;
  std::mutex mutex_;
  std::map<int64_t, std::shared_ptr<Generator>> running_;
  int64_t count_ = 0;
};

}  // namespace

AnyDataset from_tensors(std::vector<AnyArgument> components) {
  return of_components("TensorDataset", std::move(components), /*takes_rows=*/false);
}

AnyDataset from_slices(std::vector<AnyArgument> components) {
  return of_components("TensorSliceDataset", std::move(components), /*takes_rows=*/true);
}

AnyDataset from_sparse_slices(AnyArgument indices, AnyArgument values, AnyArgument dense_shape) {
  return AnyDataset(Pipeline([parts = std::array{std::move(indices), std::move(values), std::move(dense_shape)}](
                                 Scope scope) {
    const Operands inputs{parts[0].operand(scope), parts[1].operand(scope), parts[2].operand(scope)};
    const int64_t rank = std::max(inputs[2].shape()[0] - 1, unknown);
    return apply_dataset_op(scope, "SparseTensorSliceDataset", inputs,
                            {{DType::int64, {unknown, rank}}, {inputs[1].dtype(), {unknown}}, {DType::int64, {rank}}});
  }));
}

Dataset<int64_t> range(Argument<int64_t> start, Argument<int64_t> stop, Argument<int64_t> step) {
  return Dataset<int64_t>(
      Pipeline([bounds = std::array{std::move(start), std::move(stop), std::move(step)}](Scope scope) {
        Operands inputs;
        for (const Argument<int64_t>& bound : bounds) inputs.push_back(bound.operand(scope, DType::int64));
        return apply_dataset_op(scope, "RangeDataset", inputs, {{DType::int64, {}}});
      }));
}

Dataset<int64_t> random_numbers(ShuffleOptions options) {
  return Dataset<int64_t>(Pipeline([options](Scope scope) {
    Operands inputs;
    add_seeds(scope, options, inputs);
    Attrs attrs = lasting_state(scope);
    attrs.set("rerandomize_each_iteration", options.reshuffle);
    return apply_dataset_op(scope, "RandomDatasetV2", inputs, {{DType::int64, {}}}, std::move(attrs));
  }));
}

AnyDataset from_generator(std::vector<TensorSpec> specs, std::function<Generator()> start) {
  const auto passes = std::make_shared<Generators>(std::move(start));
  return AnyDataset(Pipeline([specs = std::move(specs), passes](Scope scope) {
    const Specs pass{{DType::int64, {}}};
    OpFunctions functions(scope);
    Attrs attrs = functions.attrs();
    Operands captured;
    const auto add = [&](std::string_view name, const Specs& takes, const Specs& gives, const HostFunction& host) {
      const auto call = [&](std::span<const AnyOperand> x) {
        return callback(scope, host, {x.begin(), x.end()}, gives).outputs;
      };
      const OpFunctions::Traced traced = functions.trace(name, takes, call);
      attrs.set(name, traced.name);
      attrs.set(fmt::format("T{}_args", name), types_of(traced.captured));
      captured.insert(captured.end(), traced.captured.begin(), traced.captured.end());
    };
    add("init_func", {}, pass, [passes](std::span<const Tensor>) { return passes->start(); });
    add("next_func", pass, specs, [passes](std::span<const Tensor> x) { return passes->next(x[0]); });
    add("finalize_func", pass, pass, [passes](std::span<const Tensor> x) { return passes->finish(x[0]); });
    return apply_dataset_op(scope, "GeneratorDataset", captured, specs, std::move(attrs));
  }));
}

Dataset<std::string> list_files(Paths patterns) {
  return Dataset<std::string>(of_files("MatchingFilesDataset", std::move(patterns), {}));
}

Dataset<std::string> tfrecords(Paths paths, Compression compression) {
  return Dataset<std::string>(
      of_files("TFRecordDataset", std::move(paths), {scalar(to_string(compression)), default_buffer_size()}));
}

Dataset<std::string> text_lines(Paths paths, Compression compression) {
  return Dataset<std::string>(
      of_files("TextLineDataset", std::move(paths), {scalar(to_string(compression)), default_buffer_size()}));
}

Dataset<std::string> fixed_length_records(Paths paths, int64_t record_bytes, FixedLengthOptions options) {
  return Dataset<std::string>(
      of_files("FixedLengthRecordDatasetV2", std::move(paths),
               {scalar(options.header_bytes), scalar(record_bytes), scalar(options.footer_bytes), default_buffer_size(),
                scalar(to_string(options.compression))}));
}

AnyDataset csv_rows(Paths paths, std::vector<DType> types, CsvRowOptions options) {
  if (!options.defaults.empty() && options.defaults.size() != types.size()) {
    throw InvalidArgument("there are {} defaults for {} columns", options.defaults.size(), types.size());
  }
  std::vector<Tensor> values{scalar(to_string(options.compression)),
                             default_buffer_size(),
                             scalar(options.header),
                             scalar(std::string(1, options.delimiter)),
                             scalar(true),  // Quotes are understood.
                             scalar(options.missing),
                             tensor<int64_t>(options.columns)};
  Specs specs;
  for (size_t i = 0; i < types.size(); ++i) {
    const bool is_given = !options.defaults.empty() && options.defaults[i].valid();
    values.push_back(is_given ? options.defaults[i] : Tensor(types[i], {types[i] == DType::string ? 1 : 0}));
    specs.push_back({types[i], {}});
  }
  return AnyDataset(of_files("CSVDataset", std::move(paths), std::move(values), std::move(specs)));
}

AnyDataset sql_rows(Argument<std::string> path, Argument<std::string> query, std::vector<DType> types) {
  return AnyDataset(Pipeline([path = std::move(path), query = std::move(query), types = std::move(types)](Scope scope) {
    Specs specs;
    for (const DType dtype : types) specs.push_back({dtype, {}});
    const Operands inputs{constant(scope, scalar<std::string>("sqlite")), path.operand(scope, DType::string),
                          query.operand(scope, DType::string)};
    return apply_dataset_op(scope, "SqlDataset", inputs, std::move(specs));
  }));
}

Dataset<std::string, std::string> lmdb_entries(Paths paths) {
  return Dataset<std::string, std::string>(
      of_files("LMDBDataset", std::move(paths), {}, Specs(2, {DType::string, {}})));
}

}  // namespace runnel::data
