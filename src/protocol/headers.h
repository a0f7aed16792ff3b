// The HTTP headers that onepass adds to the protocol. The server writes them, and the dataset runner reads them.
#pragma once

// These two tell clients which weights answered and how they were set up, which a model's name does not.
#define FINGERPRINT_HEADER "x-onepass-fingerprint"
#define SETUP_HEADER "x-onepass-setup"
