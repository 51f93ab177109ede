#pragma once

#include <memory>
#include <type_traits>
#include <utility>

namespace penstock {

/// Like std::function, but move-only, so that it can own a Buffer or an Fd.
template <class Signature>
class Callback;

template <class Return, class... Args>
class Callback<Return(Args...)> {
 public:
  Callback() = default;

  template <class Function>
    requires(!std::is_same_v<Function, Callback> && std::is_invocable_r_v<Return, Function&, Args...>)
  Callback(Function function) : held_(std::make_unique<Holder<Function>>(std::move(function))) {}

  explicit operator bool() const { return held_ != nullptr; }
  Return operator()(Args... args) const { return held_->call(std::forward<Args>(args)...); }

 private:
  struct Held {
    virtual ~Held() = default;
    virtual Return call(Args... args) = 0;
  };

  template <class Function>
  struct Holder final : Held {
    explicit Holder(Function held) : function(std::move(held)) {}
    Return call(Args... args) override { return function(std::forward<Args>(args)...); }
    Function function;
  };

  std::unique_ptr<Held> held_;
};

using Task = Callback<void()>;

}  // namespace penstock
