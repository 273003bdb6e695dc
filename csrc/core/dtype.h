// Element types, and the step from a run-time dtype to a template argument.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "core/half.h"
#include "core/scalar.h"

namespace detops {

template <class... T>
struct Types {};

using ComputeTypes = Types<float, double>;  // of coordinates and accumulators
using Floats = Types<float, double, Half, BFloat16>;
using FloatsAndBytes = Types<float, double, Half, BFloat16, uint8_t>;
using Numbers = Types<float, double, Half, BFloat16, uint8_t, int8_t, uint16_t, int16_t, uint32_t,
                      int32_t, uint64_t, int64_t>;

struct DType {
  enum Kind : uint8_t { kFloat, kBrainFloat, kSigned, kUnsigned };

  Kind kind;
  uint8_t bytes;

  DETOPS_INLINE constexpr bool integral() const { return kind == kSigned || kind == kUnsigned; }
  constexpr bool operator==(const DType&) const = default;
};

template <class T>
inline constexpr DType kDType{std::is_same_v<T, BFloat16> ? DType::kBrainFloat
                              : !std::is_integral_v<T>    ? DType::kFloat
                              : std::is_signed_v<T>       ? DType::kSigned
                                                          : DType::kUnsigned,
                              sizeof(T)};

// The type in which values of T are accumulated.
template <class T>
using AccType = std::conditional_t<std::is_same_v<T, double>, double, float>;

inline DType acc_dtype(DType dtype) {
  return dtype == kDType<double> ? dtype : kDType<float>;
}

// The floating-point types whose AccType is Acc.
template <class Acc>
using FloatsWithAcc =
    std::conditional_t<std::is_same_v<Acc, double>, Types<double>, Types<float, Half, BFloat16>>;

// Calls `body` with a value of the listed type that `dtype` names.
template <class... T, class Body>
void with_type(Types<T...>, DType dtype, Body&& body) {
  if (!((dtype == kDType<T> && (body(T{}), true)) || ...)) {
    throw std::logic_error("detops: no kernel was compiled for this dtype");
  }
}

// A dense array whose element type is known at run time.
struct Array {
  void* data = nullptr;
  DType dtype{};

  template <class T>
  DETOPS_INLINE T* as() const {
    return static_cast<T*>(data);
  }

  DETOPS_INLINE Array from(int64_t element) const {
    return {as<char>() + element * dtype.bytes, dtype};
  }
};

// For an array of float32 or float64, where a kernel is not worth compiling for both.
template <class T>
DETOPS_INLINE T load_real(Array array, int64_t index) {
  return array.dtype.bytes == 4 ? T(array.as<float>()[index]) : T(array.as<double>()[index]);
}

template <class T>
DETOPS_INLINE void store_real(Array array, int64_t index, T value) {
  if (array.dtype.bytes == 4) {
    array.as<float>()[index] = static_cast<float>(value);
  } else {
    array.as<double>()[index] = value;
  }
}

// The type of a value that is interpolated between elements of T.
template <class T>
using SampledType = std::conditional_t<std::is_integral_v<T>, float, T>;

}  // namespace detops
