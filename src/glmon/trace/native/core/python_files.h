// Whose code a Python file is, as far as its path tells. Takes no lock, and allocates nothing.
#pragma once

// The later, the likelier to have the line that the user wants.
typedef enum { NOBODYS, PLUMBING, INSTALLED, USERS } Owner;

// `bindings` is as in Client. It writes to `file`, and puts back what was there.
Owner python_files_owner(char *file, const char *const *bindings);
