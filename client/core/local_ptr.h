// A shared pointer with a plain count, where std::shared_ptr's would cost two atomic operations for each copy. All the
// copies of one belong to one thread at a time.
#pragma once

#include <cstddef>
#include <utility>

namespace multiplexer::core {

template <typename Object>
class LocalPtr {
 public:
  template <typename... Arguments>
  static LocalPtr make(Arguments&&... arguments) {
    LocalPtr made;
    made.owned_ = new Owned{Object(std::forward<Arguments>(arguments)...)};
    return made;
  }

  LocalPtr() = default;
  LocalPtr(const LocalPtr& other) : owned_(other.owned_) {
    if (owned_ != nullptr) ++owned_->owners;
  }
  LocalPtr(LocalPtr&& other) noexcept { swap(other); }
  LocalPtr& operator=(LocalPtr other) noexcept {
    swap(other);
    return *this;
  }
  ~LocalPtr() {
    if (owned_ != nullptr && --owned_->owners == 0) destroy(owned_);
  }

  explicit operator bool() const { return owned_ != nullptr; }
  Object& operator*() const { return owned_->object; }
  Object* operator->() const { return &owned_->object; }
  bool unique() const { return owned_ != nullptr && owned_->owners == 1; }
  void swap(LocalPtr& other) noexcept { std::swap(owned_, other.owned_); }

 private:
  struct Owned {
    Object object;
    std::size_t owners = 1;
  };

  [[gnu::noinline]] static void destroy(Owned* owned) { delete owned; }

  Owned* owned_ = nullptr;
};

}  // namespace multiplexer::core
