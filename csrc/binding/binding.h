// All that an op.cpp needs, and the header that is precompiled for them.
#pragma once

#include "binding/checks.h"
#include "binding/define.h"
#include "binding/device.h"
#include "binding/views.h"
