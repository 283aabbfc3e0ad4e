# Each replaces `old` with `new` in a file of csrc; `only` selects within `tests`.
- name: drop a hook
  file: shim/hooks/memory.c
  old: "PITCHED(cuMemAllocPitch_v2, CUdeviceptr *, size_t, cuMemFree_v2)"
  new: "AFTER(cuMemAllocPitch_v2, (CUdeviceptr *a, size_t *b, size_t c, size_t d, unsigned e), (a, b, c, d, e), {})"
  tests: shim/test_linear.py
  only: pitched
- name: skip a free's refund
  file: shim/memory/pointers.c
  old: "(doubt ? usage_doubt : usage_refund)(card, HS_ALLOCATIONS, freed);"
  new: ";"
  tests: shim/test_linear.py
  only: boundary
- name: skip a failed call's refund
  file: shim/memory/refusal.c
  old: "usage_refund(request->card, request->kind, request->reserved);"
  new: ";"
  tests: shim/test_linear.py
  only: failed_call
- name: skip VMM's refund
  file: shim/memory/fallback/vmm.c
  old: "usage_refund(backing->card, HS_ALLOCATIONS, backing->size);"
  new: ";"
  tests: shim/test_vmm.py
  only: whichever
- name: skip a context's refund
  file: shim/control/contexts.c
  old: "(on_fallback() ? usage_doubt : usage_refund)(card, HS_CONTEXT, SWAP(context->charge, 0));"
  new: ";"
  tests: shim/test_contexts.py
  only: last_release
- name: skip an inner slice's refund
  file: shim/memory/usage.c
  old: "while (level-- > 0)"
  new: "while (0)"
  tests: shim/test_nesting.py
  only: outer_limit
- name: swap a device
  file: shim/process/contexts.c
  old: "context = &card->primary;"
  new: "context = &shim.cards->primary;"
  tests: shim/test_paths.py
  only: own_card
- name: take a card's ordinal for its number
  file: shim/process/cards.c
  old: ".number = guess_number(device, count),"
  new: ".number = device,"
  tests: shim/test_cards.py
  only: without_nvml
- name: refuse the last byte
  file: slice/ledger.c
  old: "units << UNIT_SHIFT <= limit)) ||\n           may_pass(cache, card, kind, units << UNIT_SHIFT)"
  new: "units << UNIT_SHIFT < limit)) || may_pass(cache, card, kind, (units << UNIT_SHIFT) + 1)"
  tests: shim/test_linear.py
  only: boundary
- name: keep the dead
  file: shim/process/slices.c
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
  old: "(may_raise && !slice_has_members(slice)));"
  new: "may_raise);"
  tests: shim/test_settings.py
  only: newcomer
- name: show the card's free memory
  file: shim/views/memory.c
  old: "memory->free = min64(room, card.free);"
  new: ";"
  tests: shim/test_views.py
  only: all_views
- name: never trim a pool
  file: shim/memory/pools.c
  old: "(void)CUDA(cuMemPoolTrimTo, handle, 0);"
  new: ";"
  tests: shim/test_pools.py
  only: idle_caches
- name: admit every graph
  file: shim/memory/fallback/graphs.c
  old: "if (result != CUDA_SUCCESS || graphs_settle(request))"
  new: "if (true)"
  tests: shim/test_graphs.py
  only: too_large
- name: trim under a graph that is being launched
  file: shim/control/requests.c
  old: " && !LOAD(graphs_launching)"
  new: ""
  tests: shim/test_graph_races.py
  only: call_for_room
- name: ignore unannounced memory
  file: shim/memory/figure.c
  old: "usage_force(card, kind, more);"
  new: ";"
  tests: shim/test_contexts.py
  only: stops_further_growth
- name: let our threads take signals
  file: shim/process/threads.c
  old: "sigfillset(&all);"
  new: "sigemptyset(&all);"
  tests: shim/test_binary.py
  only: our_threads
- name: leave the disk's blocks untaken
  file: slice/blocks.c
  old: "fallocate(fd, 0, (off_t)part.start, (off_t)(part.end - part.start))"
  new: "ftruncate(fd, (off_t)length)"
  tests: shim/test_disk.py
  only: fills_up
- name: stay in a deleted file
  file: shim/control/contexts.c
  old: "slices_rejoin();"
  new: ";"
  tests: faults/test_shortages.py
  only: no_context
- name: wait for a stopped peer
  file: slice/room.c
  old: "!is_stopped(peer, &slice->cache->slots[slice->slot])"
  new: "true"
  tests: faults/test_shortages.py
  only: stopped_peer
- name: wait for ever at exit
  file: shim/process/threads.c
  old: " && hs_now() < deadline"
  new: ""
  tests: faults/test_shortages.py
  only: blocked_in_the_driver
- name: never bill GPU time
  file: shim/compute/marks.c
  old: "meter_bill(state, share, look->launches, now);"
  new: ";"
  tests: shim/compute/test_cap.py
  only: per_thread_stream
- name: let memsets go free
  file: shim/hooks/copies.c
  old: "QUEUED(base##Async, stream, true)"
  new: "QUEUED(base##Async, stream, false)"
  tests: shim/compute/test_copies.py
  only: cuMemsetD8Async
- name: time a copy in the wrong stream
  file: shim/hooks/copies.c
  old: "QUEUED(cuMemcpy3DPeerAsync, b,"
  new: "QUEUED(cuMemcpy3DPeerAsync, 0,"
  tests: shim/compute/test_copies.py
  only: cuMemcpy3DPeerAsync
- name: bill a copy from another card
  file: shim/hooks/copies.c
  old: "(source == target ||"
  new: "(true ||"
  tests: shim/compute/test_copies.py
  only: outside_the_card
- name: bill a stream's waits
  file: shim/compute/streams.c
  old: "ADD(meter.interruptions, 1);"
  new: ";"
  tests: shim/compute/test_copies.py
  only: cuStreamWaitEvent
- name: bill a transfer
  file: shim/hooks/copies.c
  old: "QUEUED_V2(cuMemcpyAtoHAsync, e, HOST_AND(ARRAY, a, 0, d))"
  new: "QUEUED_V2(cuMemcpyAtoHAsync, e, true)"
  tests: shim/compute/test_copies.py
  only: cuMemcpyAtoHAsync
- name: forget a destroyed stream's work
  file: shim/compute/marks.c
  old: "if (stream->card != state)"
  new: "if (stream->card != state || stream->gone)"
  tests: shim/compute/test_shares.py
  only: stream
- name: let each process ignore its siblings' figures
  file: shim/compute/billing.c
  old: "min64(percent, left_by_siblings(slice, card->entry[level], now))"
  new: "min64(percent, 100)"
  tests: shim/compute/test_shares.py
  only: add_up
- name: let the sampler record an event
  file: shim/compute/sampler.c
  old: "stream->due -= (excess(stream->due, stream->seen) + 1) / 2;"
  new: "stream_close(stream);"
  tests: shim/compute/test_harmless.py
  only: can_block
- name: keep the sampler awake
  file: shim/compute/sampler.c
  old: "state->woke_at = 0;"
  new: ";"
  tests: shim/compute/test_harmless.py
  only: idle_process
- name: put an event before each uncapped launch
  file: shim/compute/throttle.c
  old: "(hold.terms.cap || !stream->events->anchor)"
  new: "true"
  tests: shim/compute/test_harmless.py
  only: graph_launch and 1500
- name: pay for a stranger's turns
  file: slice/strangers.c
  old: "return share - min64(cut, share / (rivals + 2));"
  new: "return share;"
  tests: shim/compute/test_cap.py
  only: strangers
- name: never yield
  file: shim/compute/throttle.c
  old: "(hold->terms.yields && state->company.outranked)"
  new: "false"
  tests: shim/compute/test_priority.py
  only: to_a_request
- name: yield to an equal rank
  file: slice/busy.c
  old: "theirs && theirs < rank"
  new: "theirs && theirs <= rank"
  tests: shim/compute/test_priority.py
  only: equal
- name: yield to a higher rank that has no work
  file: slice/busy.c
  old: "(mark->flags & MARK_BUSY) && theirs &&"
  new: "theirs &&"
  tests: shim/compute/test_priority.py
  only: idle
- name: believe a dead process's mark
  file: slice/busy.c
  old: "now - mark->time + MARK_LIFE < 2 * MARK_LIFE && "
  new: ""
  tests: shim/compute/test_priority.py
  only: kill
- name: queue deeply while yielding
  file: slice/pace.c
  old: "return QUEUE_YIELDING / kernel;"
  new: "return 64;"
  tests: shim/compute/test_priority.py
  only: little_queued
- name: pass on a resolver's unknown pointer
  file: shim/loader/resolver.c
  old: "if (is_form_of(hook, answer))"
  new: "if (0)"
  tests: shim/test_resolver.py
  only: not_the_exported
- name: take any wait for the one that completes a free
  file: shim/memory/memory.h
  old: "#define WAITS_WATCHED 16"
  new: "#define WAITS_WATCHED 1"
  tests: shim/test_pools.py
  only: another_stream
- name: miss a wrapped request
  file: shim/memory/kernel/requests.c
  old: "ioctl->number = is_wrapped ? wrapped->number : _IOC_NR(ioctl->request);"
  new: "ioctl->number = _IOC_NR(ioctl->request);"
  tests: mock/test_kernel_requests.py
  only: each_form
- name: reserve a request without its pages
  file: shim/memory/kernel/requests.c
  old: "in_pages(taking->size, taking->attributes);"
  new: "taking->size;"
  tests: mock/test_kernel_requests.py
  only: rounded
- name: pass on an unknown request after the self-test
  file: shim/memory/kernel/requests.c
  old: "if (!LOAD(kernel_confirmed) || !may_refuse(ioctl)) {"
  new: "if (true) {"
  tests: mock/test_kernel_requests.py
  only: after_the_self_test
- name: miss a device's grandchildren
  file: shim/memory/kernel/objects.c
  old: " || object->device == handle);"
  new: ");"
  tests: mock/test_kernel_requests.py
  only: parents_free
- name: release at a descriptor's first close
  file: shim/memory/kernel/clients.c
  old: "tether_state(&client.tether) == TETHER_CLOSED"
  new: "!LOAD(WATCHED(accesses[0].fd))"
  tests: mock/test_kernel_requests.py
  only: last_copy
- name: charge a context twice when the fallback takes over
  file: shim/control/start.c
  old: "kernel_stop();"
  new: "slices_set_path(HS_MEMORY_API);"
  tests: mock/test_memory_paths.py
  only: estimate_replaces
- name: pass the self-test whatever the figure does
  file: shim/control/contexts.c
  old: "if (!figure_find(request, kernel_list))"
  new: "if (!figure_find(request, kernel_list) && false)"
  tests: mock/test_memory_paths.py
  only: takes_over
- name: count an orphan once for each holder
  file: slice/loans.c
  old: "if (!i || orphans[i].block != orphans[i - 1].block)"
  new: "if (true)"
  tests: mock/test_kernel_requests.py
  only: duplicates
- name: forget what a dead owner has lent
  file: slice/loans.c
  old: "if (clients[i])"
  new: "if (false)"
  tests: mock/test_kernel_requests.py
  only: duplicates
- name: keep the watcher awake
  file: shim/control/watcher.c
  old: "if (!due && (on_fallback() || LOAD(meter.next_look)))"
  new: "if (!due)"
  tests: mock/test_memory_paths.py
  only: never_wakes
- name: let audit grant every allocation
  file: slice/ledger.c
  old: "kind != HS_ALLOCATIONS && kind != HS_POOLS"
  new: "true"
  tests: shim/test_modes.py
  only: audit_refuses
- name: refuse while off
  file: slice/ledger.c
  old: "return mode == HS_OFF || ("
  new: "return ("
  tests: shim/test_modes.py
  only: off_reaches
- name: restore without taking the room first
  file: shim/control/parking_room.c
  old: "return shelf_secure(margins);"
  new: "return NULL;"
  tests: mock/test_parking.py
  only: neighbour_that_grows
- name: let a restore learn that the card is full
  file: shim/memory/kernel/requests.c
  old: "bool restores = LOAD(shelf_state) == SHELF_EMPTYING;"
  new: "bool restores = false;"
  tests: mock/test_parking.py
  only: loses_nothing
- name: park without waiting for the others
  file: shim/control/parking.c
  old: "else if (!pid)"
  new: "else if (true)"
  tests: shim/test_parking.py
  only: stopped_process_keeps
- name: wake with no turn
  file: shim/memory/full_card.c
  old: "errno == EWOULDBLOCK"
  new: "false"
  tests: shim/test_parking.py
  only: wake_at_once
