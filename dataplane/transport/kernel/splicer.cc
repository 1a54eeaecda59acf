#include "dataplane/transport/kernel/splicer.h"

#include <fcntl.h>
#include <sys/socket.h>

namespace mx::dataplane {

// A pipe has a slot for each page of its size, and each fragment of a packet takes one. 1 MiB is all that an ordinary
// user may ask for; where even that is refused, fewer parts fit and the rest are copied.
bool Splicer::Pipe::open() {
  if (exit) return true;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) return false;
  exit = Descriptor(ends[0]);
  entry = Descriptor(ends[1]);
  fcntl(entry.get(), F_SETPIPE_SZ, 1 << 20);
  return true;
}

ssize_t Splicer::read(int socket, std::size_t max_bytes, bool leaves_in_socket) {
  const ssize_t result =
      recv(socket, buffer_.get(), std::min(max_bytes, kReadBytes), MSG_DONTWAIT | (leaves_in_socket ? MSG_PEEK : 0));
  if (result > 0 && leaves_in_socket) {
    source_ = socket;
    in_socket_ = {buffer_.get(), static_cast<std::size_t>(result)};
  }
  return result;
}

bool Splicer::stage(std::string_view part) {
  if (source_ < 0) return false;
  if (part.data() == staged_.data() && part.size() == staged_.size()) return true;
  if (std::less()(part.begin(), in_socket_.begin()) || std::less()(in_socket_.end(), part.end())) return false;
  if (!bin_) bin_ = Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (!bin_ || !stage_.open() || !duplicate_.open() || !skip_to(part.begin())) return false;
  empty(stage_);
  stage_.bytes =
      std::max<ssize_t>(splice(source_, nullptr, stage_.entry.get(), nullptr, part.size(), SPLICE_F_NONBLOCK), 0);
  in_socket_.remove_prefix(stage_.bytes);
  staged_ = stage_.bytes == part.size() ? part : std::string_view();
  return !staged_.empty();
}

std::size_t Splicer::pass_to(int socket) {
  duplicate_.bytes =
      std::max<ssize_t>(tee(stage_.exit.get(), duplicate_.entry.get(), stage_.bytes, SPLICE_F_NONBLOCK), 0);
  const std::size_t taken = std::max<ssize_t>(
      splice(duplicate_.exit.get(), nullptr, socket, nullptr, duplicate_.bytes, SPLICE_F_NONBLOCK), 0);
  duplicate_.bytes -= taken;
  empty(duplicate_);
  return taken;
}

void Splicer::finish() {
  if (source_ < 0) return;
  empty(stage_);
  // Only a socket that has lost its input can refuse this, and then none of it is there to be read twice.
  skip_to(in_socket_.end());
  source_ = -1;
  staged_ = {};
}

bool Splicer::skip_to(const char* position) {
  while (in_socket_.begin() < position) {
    // With MSG_TRUNC, TCP writes nothing (tcp(7)). TSan believes that it does, so a null buffer would be a race.
    char* const untouched = buffer_.get() + (in_socket_.data() - data());
    const ssize_t skipped = recv(source_, untouched, position - in_socket_.begin(), MSG_TRUNC | MSG_DONTWAIT);
    if (skipped <= 0) return false;
    in_socket_.remove_prefix(skipped);
  }
  return true;
}

// Closing a pipe empties it too, so nothing of one peer's can ever go ahead of another's.
void Splicer::empty(Pipe& pipe) {
  if (pipe.bytes == 0) return;
  const ssize_t binned = splice(pipe.exit.get(), nullptr, bin_.get(), nullptr, pipe.bytes, SPLICE_F_NONBLOCK);
  if (binned != static_cast<ssize_t>(std::exchange(pipe.bytes, 0))) pipe = {};
}

}  // namespace mx::dataplane
