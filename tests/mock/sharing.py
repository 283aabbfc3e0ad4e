"""Passing device memory from one worker to another, in each way that CUDA has."""

import secrets

from tests.support import INT, U64, DriverError, compile_c, cuda

DESCRIPTOR = cuda.EXPORTABLE
HELPERS = r"""
#include <cuda.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
int open_ipc(__typeof__(cuIpcOpenMemHandle) *open, CUdeviceptr *out, CUipcMemHandle *handle) {
    return open(out, *handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}
int mailbox(const char *name) {
    struct sockaddr_un at = {AF_UNIX};
    int box = socket(AF_UNIX, SOCK_DGRAM, 0);
    strcpy(at.sun_path + 1, name);
    return bind(box, (void *)&at, sizeof at) ? -1 : box;
}
/* Sends `fd` to the mailbox of that name or, with no name, receives a descriptor. */
int carry(int box, const char *name, int fd) {
    struct sockaddr_un to = {AF_UNIX};
    struct { struct cmsghdr head; int fd; } rights = {
        {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS}, fd};
    struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights,
                             .msg_iov = &(struct iovec){&fd, 1}, .msg_iovlen = 1};
    if (!name)
        return recvmsg(box, &message, 0) == 1 ? rights.fd : -1;
    strcpy(to.sun_path + 1, name);
    message.msg_name = &to, message.msg_namelen = sizeof to;
    return sendmsg(box, &message, 0) == 1 ? 0 : -1;
}
"""


def _help(worker, name, *arguments):
    library = worker.dlopen(compile_c(HELPERS, name="libsharing.so"))
    result = worker.call(worker.dlsym(library, name), *arguments)
    assert result >= 0, f"{name}: errno {worker.errno}"
    return result


def close(worker, descriptor):
    assert worker.call("close", descriptor) == 0


def post(sender, descriptor, receiver):
    """Send a descriptor over a socket. It is in no process until the result is called."""
    name, other = (f"hamipy-test-{secrets.token_hex(8)}" for _ in range(2))
    inbox, outbox = _help(receiver, "mailbox", name), _help(sender, "mailbox", other)
    _help(sender, "carry", outbox, name, descriptor)
    close(sender, outbox)

    def collect():
        received = _help(receiver, "carry", inbox, None, -1)
        close(receiver, inbox)
        return received

    return collect


def hand_over(sender, descriptor, receiver):
    return post(sender, descriptor, receiver)()


def open_ipc(owner, pointer, importer):
    handle, opened = owner.cuIpcGetMemHandle(U64 * 8, pointer), U64()
    function = importer.address("cuIpcOpenMemHandle_v2")
    if code := _help(importer, "open_ipc", function, opened, handle):
        raise DriverError("cuIpcOpenMemHandle_v2", code)
    return opened.value


def exportable(worker, size):
    return cuda.create(worker, size, worker.device, handles=DESCRIPTOR)


def export(worker, handle):
    return worker.cuMemExportToShareableHandle(INT, handle, DESCRIPTOR, 0)


def import_handle(worker, descriptor):
    return worker.cuMemImportFromShareableHandle(U64, descriptor, DESCRIPTOR)


def exportable_pool(worker):
    return worker.cuMemPoolCreate(U64, cuda.pool_properties(worker.device, handles=DESCRIPTOR))


def import_from_pool(owner, pool, pointer, importer):
    """The importer's pool and pointer. The descriptors that carried the pool are closed."""
    sent = owner.cuMemPoolExportToShareableHandle(INT, pool, DESCRIPTOR, 0)
    received = hand_over(owner, sent, importer)
    imported = importer.cuMemPoolImportFromShareableHandle(U64, received, DESCRIPTOR, 0)
    close(owner, sent)
    close(importer, received)
    data = owner.cuMemPoolExportPointer(U64 * 8, pointer)
    return imported, importer.cuMemPoolImportPointer(U64, imported, data)
