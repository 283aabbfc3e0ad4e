/* The tree of objects. Memory lives for as long as one of them refers to it. */
#include "state/state.h"

struct object *object_new(struct object model)
{
    uint32_t index = 0;
    while (state->objects[index].id)
        if (++index == COUNT(state->objects))
            die_full("objects", index);
    struct object *object = &state->objects[index];
    uint64_t id = ++state->objects_made * COUNT(state->objects) + index;
    state->object_top = MAX(state->object_top, index + 1);
    state->files[model.file].owns = true;
    model.id = 0;
    *object = model;
    IN_ORDER();
    object->id = id;
    if (model.memory)
        state->memories[model.memory].references++;
    return object;
}

/* The next live object, or the first after NULL. Objects may be freed on the way. */
struct object *object_after(struct object *object)
{
    const struct object *end = state->objects + state->object_top;
    for (object = object ? object + 1 : state->objects; object < end; object++)
        if (object->id)
            return object;
    return NULL;
}

struct object *object_find(uint32_t client, uint32_t handle)
{
    for (struct object *object = NULL; client && (object = object_after(object));)
        if (object->client == client && object->handle == handle)
            return object;
    return NULL;
}

/* NULL once that object has been freed, by whichever process. Asking that much needs no lock. */
struct object *object_by_id(uint64_t id)
{
    struct object *object = &state->objects[id % COUNT(state->objects)];
    return id && __atomic_load_n(&object->id, __ATOMIC_RELAXED) == id ? object : NULL;
}

/* Children go first, so that a kill on the way leaves none without a parent. */
void object_free(struct object *object)
{
    for (struct object *child = NULL; object->client && (child = object_after(child));)
        if (child->client == object->client && child->parent == object->handle)
            object_free(child);
    object->id = 0;
    IN_ORDER();
    if (object->memory)
        memory_release(object->memory);
    while (state->object_top && !state->objects[state->object_top - 1].id)
        state->object_top--;
}
