// The C++ face of libdetops. Linking the library registers every detops:: operator with torch.
#pragma once

namespace detops {

// The CPU kernels in use: "baseline", "AVX2", "AVX-512" or "NEON".
__attribute__((visibility("default"))) const char* instruction_set();

}  // namespace detops
