#include "driver/io/children.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"

namespace tdsl::driver {
namespace {

using Message = std::array<char, 4096>;

// An exception must not unwind into the copy of the parent's stack.
// NOLINTNEXTLINE(bugprone-exception-escape)
[[noreturn]] void BecomeChild(pid_t parent, absl::FunctionRef<absl::Status()> work,
                              Message& message) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(EXIT_FAILURE);  // It died before we asked.
  const absl::Status status = work();
  status.message().copy(message.data(), message.size() - 1);
  std::fflush(nullptr);
  _exit(status.ok() ? EXIT_SUCCESS : EXIT_FAILURE);
}

absl::Status Outcome(int child, int outcome, const Message& message) {
  if (WIFSIGNALED(outcome)) {
    return Error("process {} died: {}", child, strsignal(WTERMSIG(outcome)));
  }
  if (WEXITSTATUS(outcome) == EXIT_SUCCESS) return absl::OkStatus();
  if (message[0] != '\0') return Error("{}", message.data());
  return Error("process {} ended with status {}", child, WEXITSTATUS(outcome));
}

}  // namespace

absl::Status RunInChildren(int count, absl::FunctionRef<absl::Status(int)> work) {
  ABSL_ASSIGN_OR_RETURN(const auto messages, ShareWithChildren<Message>(count));
  std::map<pid_t, int> running;
  const absl::Cleanup reaper = [&] {
    for (const pid_t process : std::views::keys(running)) kill(process, SIGKILL);
    for (const pid_t process : std::views::keys(running)) waitpid(process, nullptr, 0);
  };
  const pid_t parent = getpid();
  std::fflush(nullptr);
  for (int child = 0; child < count; ++child) {
    const pid_t process = fork();
    if (process < 0) return Error("cannot start a process: {}", std::strerror(errno));
    if (process == 0) BecomeChild(parent, [&] { return work(child); }, messages[child]);
    running[process] = child;
  }
  while (!running.empty()) {
    int outcome = 0;
    const pid_t process = wait(&outcome);
    if (process < 0 && errno != EINTR) {
      return Error("cannot wait for a process: {}", std::strerror(errno));
    }
    if (const auto ended = running.extract(process)) {
      ABSL_RETURN_IF_ERROR(Outcome(ended.mapped(), outcome, messages[ended.mapped()]));
    }
  }
  return absl::OkStatus();
}

}  // namespace tdsl::driver
