// Messages between the program and its worker, over a socket pair.
#pragma once

#include <optional>
#include <string>
#include <utility>

namespace kassay {

class Channel {
 public:
  struct Message {
    char kind;
    std::string body;
  };

  static std::pair<Channel, Channel> connected_pair();
  Channel(Channel&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  Channel& operator=(Channel&&) = delete;
  ~Channel();

  // A message to an end that has gone is dropped: the next receive() tells.
  void send(char kind, const std::string& body = "") const;
  // Whether receive() has something to say. A signal ends the wait early.
  [[nodiscard]] bool wait(int milliseconds) const;
  // Nothing once the other end has gone.
  [[nodiscard]] std::optional<Message> receive() const;

 private:
  explicit Channel(int descriptor) : descriptor_(descriptor) {}
  bool read_all(void* data, std::size_t size) const;

  int descriptor_;
};

}  // namespace kassay
