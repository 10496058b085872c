#include "runnel/mpi/launcher.h"

#include <pmix.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <string>
#include <vector>

namespace runnel::exchange {
namespace {

struct Process {
  int rank;
  std::string host;
  pid_t id;
  pmix_proc_state_t state;
};

/// Each version of Open MPI nests the table's rows in its own way.
void collect_processes(const pmix_value_t& value, std::vector<Process>& processes) {
  const auto add = [&](const pmix_proc_info_t& info) {
    processes.push_back({static_cast<int>(info.proc.rank), info.hostname ? info.hostname : "", info.pid, info.state});
  };
  if (value.type == PMIX_PROC_INFO) add(*value.data.pinfo);
  if (value.type != PMIX_DATA_ARRAY || !value.data.darray) return;
  const pmix_data_array_t& rows = *value.data.darray;
  for (size_t i = 0; i < rows.size; ++i) {
    if (rows.type == PMIX_PROC_INFO) add(static_cast<const pmix_proc_info_t*>(rows.array)[i]);
    if (rows.type == PMIX_INFO) collect_processes(static_cast<const pmix_info_t*>(rows.array)[i].value, processes);
  }
}

/// Empty if the launcher does not tell.
std::vector<Process> list_processes(const char* job) {
  std::string key = PMIX_QUERY_PROC_TABLE;
  std::array<char*, 2> keys{key.data(), nullptr};
  pmix_info_t which{};
  PMIX_INFO_LOAD(&which, PMIX_NSPACE, job, PMIX_STRING);
  pmix_query_t query{.keys = keys.data(), .qualifiers = &which, .nqual = 1};
  pmix_info_t* answers = nullptr;
  size_t count = 0;
  const bool has_answer = PMIx_Query_info(&query, 1, &answers, &count) == PMIX_SUCCESS && count > 0;
  std::vector<Process> processes;
  if (has_answer) collect_processes(answers->value, processes);
  PMIX_INFO_DESTRUCT(&which);
  PMIX_INFO_FREE(answers, count);
  return processes;
}

bool is_gone(pid_t id) { return id > 0 && kill(id, 0) != 0 && errno == ESRCH; }

}  // namespace

std::optional<int> find_exited_rank(int own_rank) {
  // NOLINTBEGIN(concurrency-mt-unsafe): Runnel never changes the environment.
  const char* job = std::getenv("OMPI_COMM_WORLD_RANK") ? std::getenv("PMIX_NAMESPACE") : nullptr;
  // NOLINTEND(concurrency-mt-unsafe)
  if (!job || PMIx_Initialized() == 0) return std::nullopt;
  const std::vector<Process> processes = list_processes(job);
  const auto self = std::ranges::find(processes, own_rank, &Process::rank);
  if (self == processes.end() || self->host.empty() || is_gone(self->id)) return std::nullopt;
  // Open MPI 4 gives a process that has exited no state at all. That might also mean that it does not know, so it is
  // believed only where the system agrees.
  const auto exited = std::ranges::find_if(processes, [&](const Process& process) {
    return process.state != PMIX_PROC_STATE_RUNNING && process.state != PMIX_PROC_STATE_CONNECTED &&
           process.host == self->host && is_gone(process.id);
  });
  return exited == processes.end() ? std::nullopt : std::optional(exited->rank);
}

}  // namespace runnel::exchange
