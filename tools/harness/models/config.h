// A Hugging Face config.json. Every complaint is an InputError that names the field.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "kassay/reference/formats/tensor.h"

namespace kassay {

// A JSON object. A field that is null counts as absent.
class Config {
 public:
  static Config parse(std::string text);

  [[nodiscard]] bool has(const std::string& field) const;
  // Empty if it is absent.
  [[nodiscard]] Config part(const std::string& field) const;
  [[nodiscard]] std::vector<Config> parts() const;
  [[nodiscard]] Config with_defaults(const char* json) const;

  [[nodiscard]] Index size(const std::string& field, Index least = 1) const;
  [[nodiscard]] Index size_or(const std::string& field, Index fallback, Index least = 1) const {
    return has(field) ? size(field, least) : fallback;
  }
  [[nodiscard]] double number_or(const std::string& field, double fallback) const;
  [[nodiscard]] std::string word_or(const std::string& field, const std::string& fallback) const;
  [[nodiscard]] bool flag(const std::string& field) const;
  // As "text_config.hidden_size".
  [[nodiscard]] std::string name_of(const std::string& field) const { return prefix_ + field; }

 private:
  // An array's items are the fields "0", "1" and so on.
  Config(const nlohmann::json& fields, std::string prefix);
  [[noreturn]] void reject(const std::string& field, const std::string& wanted) const;

  nlohmann::json fields_ = nlohmann::json::object();
  std::string prefix_;
};

}  // namespace kassay
