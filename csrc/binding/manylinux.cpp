// Keeps the release wheel within the libstdc++ of manylinux_2_28.
#ifdef DETOPS_MANYLINUX
#include <sstream>

// C++20 added this overload, and the headers expect it from a newer libstdc++ than that.
template std::string std::stringbuf::str() const&;
#endif
