#include "cli/commands.h"

int main(int argc, char** argv) { return kw::cli::run_kernwright(argc, argv); }
