#include "kassay/harness/process/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace kassay {

std::pair<Channel, Channel> Channel::connected_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot connect to a worker");
  }
  return {Channel(ends[0]), Channel(ends[1])};
}

Channel::~Channel() {
  if (descriptor_ >= 0) close(descriptor_);
}

void Channel::send(char kind, const std::string& body) const {
  const std::size_t size = body.size();
  const std::string packet = kind + std::string(reinterpret_cast<const char*>(&size), sizeof size) + body;
  for (std::size_t sent = 0; sent < packet.size();) {
    const ssize_t count = ::send(descriptor_, &packet[sent], packet.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    if (count > 0) sent += count;
  }
}

bool Channel::wait(int milliseconds) const {
  pollfd request{descriptor_, POLLIN, 0};
  return poll(&request, 1, milliseconds) > 0;
}

bool Channel::read_all(void* data, std::size_t size) const {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = read(descriptor_, static_cast<char*>(data) + done, size - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    if (count > 0) done += count;
  }
  return true;
}

std::optional<Channel::Message> Channel::receive() const {
  Message message{};
  std::size_t size = 0;
  if (!read_all(&message.kind, 1) || !read_all(&size, sizeof size)) return std::nullopt;
  message.body.resize(size);
  return read_all(message.body.data(), size) ? std::optional(std::move(message)) : std::nullopt;
}

}  // namespace kassay
