// All that an op.cpp needs.
//
// Note [One binding file]
// The binding is compiled as one translation unit, since torch's headers take most of the time. So
// the names in an op.cpp's anonymous namespace must not clash with another family's.
#pragma once

#include "binding/checks.h"
#include "binding/define.h"
#include "binding/dispatch.h"
#include "binding/memory.h"
#include "binding/views.h"
