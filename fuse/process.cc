#include "fuse/process.h"

#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <charconv>

#include "base/fd.h"

namespace penstock::fuse {
namespace {

std::string read_proc(pid_t thread, const char* file) {
  return read_small_file(fmt::format("/proc/{}/{}", thread, file)).value_or("");
}

int number_at(std::string_view text, size_t position) {
  int number = 0;
  if (position < text.size()) std::from_chars(&text[position], text.end(), number);
  return number;
}

}  // namespace

pid_t process_of(pid_t thread) {
  if (thread == 0) return 0;
  // Most writers are their process's first thread, and signal 0 finds that out without sending anything.
  if (::syscall(SYS_tgkill, thread, thread, 0) == 0 || errno == EPERM) return thread;
  constexpr std::string_view kLabel = "\nTgid:\t";
  const std::string status = read_proc(thread, "status");
  const size_t label = status.find(kLabel);
  return label == std::string::npos ? 0 : number_at(status, label + kLabel.size());
}

int exit_status_of(pid_t thread) {
  // An exiting thread has lost its address space by the time its files are closed. Look at that first:
  // reading `stat` takes a lock that a thread in execve holds while it waits for this very request.
  if (thread == 0 || !read_proc(thread, "statm").starts_with("0 ")) return 0;
  const std::string stat = read_proc(thread, "stat");
  // The name, which is field 2, may contain anything; the status is field 52.
  size_t position = stat.rfind(')');
  for (int field = 2; field < 52 && position != std::string::npos; ++field)
    position = stat.find(' ', position + 1);
  return position == std::string::npos ? 0 : number_at(stat, position + 1);
}

std::string describe_ill_end(int wait_status, bool failed_exit_counts) {
  if (WIFSIGNALED(wait_status)) return fmt::format("was killed by signal {}", WTERMSIG(wait_status));
  if (wait_status == 0 || !failed_exit_counts) return "";
  return fmt::format("exited with status {} without closing it", WEXITSTATUS(wait_status));
}

}  // namespace penstock::fuse
