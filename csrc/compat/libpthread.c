/* A stand-in to link against, never installed: see libdl.c. */
void pthread_create(void) {}
void pthread_detach(void) {}
void pthread_once(void) {}
void pthread_key_create(void) {}
void pthread_setspecific(void) {}
void pthread_sigmask(void) {}
void sem_init(void) {}
