#include "rm/controls.h"

static const struct control *const tables[] = {
    system_controls,  card_controls,    chip_controls,     memory_controls,
    sharing_controls, channel_controls, activity_controls,
};

void fill_info(NVXXXX_CTRL_XXX_INFO *list, size_t count, const uint32_t *values, size_t length)
{
    for (size_t i = 0; i < count; i++)
        list[i].data = list[i].index < length ? values[list[i].index] : 0;
}

static const struct control *find(uint32_t command)
{
    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct control *control = tables[i]; control->command; control++)
            if (control->command == command)
                return control;
    return NULL;
}

NV_STATUS rm_control(const NVOS54_PARAMETERS *request)
{
    const struct control *control = find(request->cmd);
    bool fits = control && (!control->size || control->size == request->paramsSize);
    if (!fits)
        unknown_request("control", request->cmd);
    if ((control && !fits) || (request->paramsSize && !request->params))
        return NV_ERR_INVALID_ARGUMENT; /* as _rmapiRmControl() */
    struct call call = {object_find(request->hClient, request->hObject), request->params, NV_OK};
    if (!call.object)
        return NV_ERR_INVALID_OBJECT_HANDLE;
    if (!control)
        return NV_ERR_NOT_SUPPORTED; /* as resControlLookup() */
    call.status = control->status;
    if (control->answer && request->params)
        memcpy(request->params, control->answer, MIN(request->paramsSize, control->answer_size));
    if (control->handler)
        control->handler(&call);
    return call.status;
}
