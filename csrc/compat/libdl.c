/* A stand-in to link against, never installed. glibc 2.34 moved these functions into libc under
 * new versions; linking to them here asks for the old ones, which every glibc still has. */
void dlopen(void) {}
void dlsym(void) {}
void dlvsym(void) {}
void dladdr(void) {}
void dlerror(void) {}
