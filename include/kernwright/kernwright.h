// Everything a program needs to write, compile and run kernels.
#pragma once

#include "kernwright/context.h"
#include "kernwright/cuda.h"
#include "kernwright/dtype.h"
#include "kernwright/error.h"
#include "kernwright/kernel.h"
#include "kernwright/language.h"
#include "kernwright/ops.h"
#include "kernwright/plan.h"
#include "kernwright/predict.h"
#include "kernwright/program.h"
#include "kernwright/recording.h"
#include "kernwright/safetensors.h"
#include "kernwright/serving.h"
#include "kernwright/tensor.h"
#include "kernwright/triton.h"
#include "kernwright/ttir.h"
