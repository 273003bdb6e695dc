#include "core/host.h"

detops::Host detops::host;
