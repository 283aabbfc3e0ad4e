# Each replaces `old` with `new` in a file of csrc; `only` selects within `tests`.
- name: drop a hook
  file: shim/linear.c
  old: "UNLESS_ACTIVE(cuMemAllocPitch_v2, pointer, pitch, width, height, element);"
  new: "return real.cuMemAllocPitch_v2(pointer, pitch, width, height, element);"
  tests: shim/test_linear.py
  only: pitched
- name: skip a free's refund
  file: shim/pointers.c
  old: "memory_refund(card, HS_ALLOCATIONS, freed);"
  new: ";"
  tests: shim/test_linear.py
  only: boundary
- name: skip a failed call's refund
  file: shim/linear.c
  old: "memory_refund(card, HS_ALLOCATIONS, reserved);"
  new: ";"
  tests: shim/test_linear.py
  only: failed_call
- name: skip VMM's refund
  file: shim/vmm.c
  old: "memory_refund(backing->card, HS_ALLOCATIONS, backing->size);"
  new: ";"
  tests: shim/test_vmm.py
  only: whichever
- name: skip a context's refund
  file: shim/contexts.c
  old: "memory_refund(context->card, HS_CONTEXT, context->charge);"
  new: ";"
  tests: shim/test_contexts.py
  only: last_release
- name: skip an inner slice's refund
  file: shim/books.c
  old: "while (level-- > 0)"
  new: "while (0)"
  tests: shim/test_nesting.py
  only: outer_limit
- name: swap a device
  file: shim/contexts.c
  old: "context = &card->primary;"
  new: "context = &shim.cards->primary;"
  tests: shim/test_paths.py
  only: own_card
- name: take a card's ordinal for its number
  file: shim/cards.c
  old: "card->number = guess_number(card->device);"
  new: "card->number = card->device;"
  tests: shim/test_cards.py
  only: without_nvml
- name: refuse the last byte
  file: slice/ledger.c
  old: "units << UNIT_SHIFT <= limit) ||\n           units << UNIT_SHIFT <="
  new: "units << UNIT_SHIFT < limit) || units << UNIT_SHIFT <"
  tests: shim/test_linear.py
  only: boundary
- name: keep the dead
  file: shim/refusal.c
  old: "slice_sweep(LOAD(shim.slices.at[level]));"
  new: ";"
  tests: shim/test_processes.py
  only: zombie
- name: let a child keep its parent's slot
  file: slice/member.c
  old: "madvise(page, 1, MADV_DONTFORK) == 0"
  new: "true"
  tests: shim/test_fork.py
  only: dead_parents
- name: let a newcomer raise the limit
  file: slice/terms.c
  old: "(may_raise && !slice_has_members(slice))"
  new: "may_raise"
  tests: shim/test_settings.py
  only: newcomer
- name: show the card's free memory
  file: shim/views.c
  old: "*free_bytes = view.free;"
  new: ";"
  tests: shim/test_views.py
  only: all_views
- name: never trim a pool
  file: shim/pools.c
  old: "(void)CUDA(cuMemPoolTrimTo, pool->handle, 0);"
  new: ";"
  tests: shim/test_pools.py
  only: idle_caches
- name: admit every graph
  file: shim/graphs.c
  old: "if (result != OVER_LIMIT && result != CUDA_ERROR_OUT_OF_MEMORY) {"
  new: "{"
  tests: shim/test_graphs.py
  only: too_large
- name: trim under a graph that is being launched
  file: shim/pools.c
  old: "trim && graphs_await_launches();"
  new: "trim;"
  tests: shim/test_graph_races.py
  only: call_for_room
- name: ignore unannounced memory
  file: shim/survey.c
  old: "memory_force(card, HS_UNANNOUNCED, (uint64_t)gap);"
  new: ";"
  tests: shim/test_contexts.py
  only: stops_further_growth
- name: let our threads take signals
  file: shim/watcher.c
  old: "sigfillset(&all);"
  new: "sigemptyset(&all);"
  tests: shim/test_binary.py
  only: our_threads
- name: leave the disk's blocks untaken
  file: slice/setup.c
  old: "fallocate(slice->fd, 0, 0, sizeof(struct cache))"
  new: "ftruncate(slice->fd, sizeof(struct cache))"
  tests: faults/test_shortages.py
  only: fills_later
- name: stay in a deleted file
  file: shim/context_calls.c
  old: "slices_rejoin();"
  new: ";"
  tests: faults/test_shortages.py
  only: no_context
- name: wait for a stopped peer
  file: shim/refusal.c
  old: "!is_stopped(peer, &slice->cache->slots[slice->slot])"
  new: "true"
  tests: faults/test_shortages.py
  only: stopped_peer
- name: wait for ever at exit
  file: shim/watcher.c
  old: "if (hs_now() > deadline)"
  new: "if (0)"
  tests: faults/test_shortages.py
  only: signal_handler
- name: never bill GPU time
  file: shim/sampler.c
  old: "meter_bill(card, share, now);"
  new: ";"
  tests: shim/compute/test_cap.py
  only: ""
- name: pass on a resolver's unknown pointer
  file: shim/resolver.c
  old: "if (is_form_of(hook, answer))"
  new: "if (0)"
  tests: shim/test_resolver.py
  only: not_the_exported
- name: take any wait for the one that completes a free
  file: shim/memory.h
  old: "#define WAITS_WATCHED 16"
  new: "#define WAITS_WATCHED 1"
  tests: shim/test_pools.py
  only: another_stream
