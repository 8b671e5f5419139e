// Updates of one word that many threads may make at once. They order no other access.
#pragma once
#include "common/memory.h"

// Stores `value` if the word is `expected`, and returns what it was.
template <class T> DEVICE T compare_exchange(Address address, T expected, T value) {
#if RPP3D_CHECKED
  if (!is_allowed(guard_end, address, sizeof(T), 1)) return expected;
#endif
  return atomic_compare_exchange(address, expected, value);
}

template <class T> DEVICE T fetch_add(Address address, T amount) {
#if RPP3D_CHECKED
  if (!is_allowed(guard_end, address, sizeof(T), 1)) return 0;
#endif
  return atomic_fetch_add(address, amount);
}

template <class T> DEVICE void raise_to(Address address, T value) {
  for (T seen = load<T>(address), held; seen < value && (held = compare_exchange(address, seen, value)) != seen;) seen = held;
}

template <class T> DEVICE void lower_to(Address address, T value) {
  for (T seen = load<T>(address), held; seen > value && (held = compare_exchange(address, seen, value)) != seen;) seen = held;
}
