/* Controls about channels and their scheduling. */
#include "gpu/gpu.h"
#include "rm/controls.h"

#include <class/cl2080.h>
#include <ctrl/ctrl83de.h>
#include <ctrl/ctrl906f.h>
#include <ctrl/ctrla06c.h>
#include <ctrl/ctrla06f.h>
#include <ctrl/ctrlc36f.h>

static void channel_list(struct call *call)
{
    NV0080_CTRL_FIFO_GET_CHANNELLIST_PARAMS *p = call->parameters;
    const uint32_t *handles = p->pChannelHandleList;
    uint32_t *numbers = p->pChannelList;
    for (uint32_t i = 0; i < p->numChannels; i++)
        numbers[i] = engine_channel_number(object_find(call->object->client, handles[i]));
}

static void submit_token(struct call *call)
{
    NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS *p = call->parameters;
    p->workSubmitToken = engine_channel_number(call->object);
}

static void class_engine(struct call *call)
{
    NV906F_CTRL_GET_CLASS_ENGINEID_PARAMS *p = call->parameters;
    const struct object *object = object_find(call->object->client, p->hObject);
    if (!object) {
        call->status = NV_ERR_OBJECT_NOT_FOUND;
        return;
    }
    p->classEngineID = p->classID = object->class;
    p->engineID =
        object->class == AMPERE_DMA_COPY_B ? NV2080_ENGINE_TYPE_COPY0 : NV2080_ENGINE_TYPE_GRAPHICS;
}

static void context_buffer_size(struct call *call)
{
    NV2080_CTRL_GR_GET_CTX_BUFFER_SIZE_PARAMS *p = call->parameters;
    p->totalBufferSize = 16 * MIB;
}

const struct control channel_controls[] = {
    HANDLE(NV0080_CTRL_CMD_FIFO_GET_CHANNELLIST, NV0080_CTRL_FIFO_GET_CHANNELLIST_PARAMS,
           channel_list),
    HANDLE(NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN,
           NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN_PARAMS, submit_token),
    HANDLE(NV906F_CTRL_GET_CLASS_ENGINEID, NV906F_CTRL_GET_CLASS_ENGINEID_PARAMS, class_engine),
    HANDLE(NVC36F_CTRL_GET_CLASS_ENGINEID, NV906F_CTRL_GET_CLASS_ENGINEID_PARAMS, class_engine),
    HANDLE(NV2080_CTRL_CMD_GR_GET_CTX_BUFFER_SIZE, NV2080_CTRL_GR_GET_CTX_BUFFER_SIZE_PARAMS,
           context_buffer_size),
    ANSWER(NV2080_CTRL_CMD_RC_GET_WATCHDOG_INFO, NV2080_CTRL_RC_GET_WATCHDOG_INFO_PARAMS,
           .watchdogStatusFlags = NV2080_CTRL_RC_GET_WATCHDOG_INFO_FLAGS_DISABLED |
                                  NV2080_CTRL_RC_GET_WATCHDOG_INFO_FLAGS_INITIALIZED),
    ACCEPT(NV2080_CTRL_CMD_EVENT_SET_NOTIFICATION),
    ACCEPT(NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS),
    ACCEPT(NV2080_CTRL_CMD_GR_SET_CTXSW_PREEMPTION_MODE),
    ACCEPT(NV2080_CTRL_CMD_RC_RELEASE_WATCHDOG_REQUESTS),
    ACCEPT(NV2080_CTRL_CMD_RC_SOFT_DISABLE_WATCHDOG),
    ACCEPT(NV83DE_CTRL_CMD_DEBUG_SET_EXCEPTION_MASK),
    ACCEPT(NVA06C_CTRL_CMD_GPFIFO_SCHEDULE),
    ACCEPT(NVA06C_CTRL_CMD_PREEMPT),
    ACCEPT(NVA06C_CTRL_CMD_SET_TIMESLICE),
    ACCEPT(NVA06F_CTRL_CMD_GPFIFO_SCHEDULE),
    END_OF_CONTROLS,
};
