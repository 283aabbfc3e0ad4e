/* The GPU: one thread in each process that reads GPFIFOs and obeys the methods that move data or
 * release semaphores. Kernels are not executed; they only take time. The numbers are those of
 * clc56f.h (host), clc7b5.h (copy), clc7c0.h (compute) and clc7c0qmd.h (QMD 3.0).
 * Everything here runs with the card locked. */
#include "mock.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define BITS(word, high, low) (((word) >> (low)) & ((2ull << ((high) - (low))) - 1))
#define REG(set, method) ((set)[(method) / 4])
#define PAIR(set, upper, lower) ((uint64_t)REG(set, upper) << 32 | REG(set, lower))
#define MEET 0x6d6565746d656574ull /* "meetmeet" */

enum { USERD_GET = 0x88 / 4, USERD_PUT = 0x8c / 4 };
enum reduction { SET, ADD, LEAST, MOST, INCREMENT, DECREMENT, AND, OR, XOR };

struct channel {
    struct object *object;
    uint32_t id, entries, get;
    uint64_t ring;
    volatile uint32_t *userd;
    const uint32_t *word, *end;           /* the rest of the current segment */
    uint32_t method, subchannel, left, step; /* the current run of methods */
    bool is_copy[8];
    uint32_t host[0x40], copy[0x200], compute[0x1000];
    uint64_t inline_done;
    uint64_t kernels[4096], kernel_left; /* scheduled QMDs; the last one is running */
    uint32_t kernel_count;
    bool running;
    uint64_t meeting, party; /* the running kernel waits until the word at `meeting` reaches `party` */
    uint64_t copy_ends;      /* when the copy under way is done, or 0 */
};

static struct range { uint64_t start, end; char *host; struct object *reference; } *ranges;
static size_t range_count;
static struct channel *channels[512];
static struct { struct object *event; int fd; } listeners[256];
static volatile uint32_t *clock_page;
static struct tenant *tenant;
static uint64_t budget; /* GPU time that this process has had, and no kernel has used yet */
static bool interrupt_due;

/* The address space */

static size_t first_ending_after(uint64_t address) {
    size_t low = 0, high = range_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ranges[middle].end <= address) low = middle + 1;
        else high = middle;
    }
    return low;
}

static void insert(size_t at, struct range range) {
    ranges = realloc(ranges, ++range_count * sizeof *ranges);
    memmove(ranges + at + 1, ranges + at, (range_count - 1 - at) * sizeof *ranges);
    ranges[at] = range;
}

void space_unmap(uint64_t start, uint64_t length) {
    uint64_t end = start + length;
    for (size_t at; length && (at = first_ending_after(start)) < range_count && ranges[at].start < end;) {
        struct range old = ranges[at];
        memmove(ranges + at, ranges + at + 1, (--range_count - at) * sizeof *ranges);
        if (old.end > end)
            insert(at, (struct range){end, old.end, old.host + (end - old.start), old.reference ? object_new(*old.reference) : NULL});
        if (old.start < start) insert(at, (struct range){old.start, start, old.host, old.reference});
        else if (old.reference) object_free(old.reference);
    }
}

void space_map(uint64_t address, uint64_t length, char *host, struct object *reference) {
    space_unmap(address, length);
    insert(first_ending_after(address), (struct range){address, address + length, host, reference});
}

char *space_find(uint64_t address, uint64_t *room) {
    size_t at = first_ending_after(address);
    if (at == range_count || ranges[at].start > address) return say("GPU FAULT at %#lx", address), NULL;
    *room = ranges[at].end - address;
    return ranges[at].host + (address - ranges[at].start);
}

static void *at(uint64_t address) {
    static uint32_t nowhere[64];
    uint64_t room;
    return space_find(address, &room) ?: (char *)nowhere;
}

static void store(uint64_t address, const char *data, uint64_t length) {
    char *to;
    for (uint64_t room; length && (to = space_find(address, &room)); address += room, data += room, length -= room)
        memmove(to, data, room = MIN(room, length));
}

static void transfer(uint64_t to, uint64_t address, uint64_t length) {
    char *from;
    for (uint64_t room; length && (from = space_find(address, &room)); address += room, to += room, length -= room)
        store(to, from, room = MIN(room, length));
}

/* Semaphores */

static void release(uint64_t address, uint64_t payload, bool wide, bool stamped, enum reduction how) {
    volatile uint64_t *place = at(address);
    uint64_t old = wide ? *place : *(volatile uint32_t *)place;
    if (!wide) payload = (uint32_t)payload;
    uint64_t results[] = {payload, old + payload, MIN(old, payload), MAX(old, payload), old >= payload ? 0 : old + 1,
                          !old || old > payload ? payload : old - 1, old & payload, old | payload, old ^ payload};
    LOG(3, "  release %#lx = %#lx", address, results[how]);
    if (stamped) place[1] = wall_ns();
    if (wide || stamped) *place = wide ? results[how] : (uint32_t)results[how];
    else *(volatile uint32_t *)place = results[how];
}

static enum reduction host_reduction(bool on, unsigned code) {
    return on ? (enum reduction[]){LEAST, MOST, XOR, AND, OR, ADD, INCREMENT, DECREMENT}[code & 7] : SET;
}

static enum reduction compute_reduction(bool on, unsigned code) { return on ? ADD + code : SET; }

static bool acquired(uint64_t address, uint64_t payload, bool wide, unsigned test) {
    uint64_t value = wide ? *(volatile uint64_t *)at(address) : *(volatile uint32_t *)at(address);
    if (!wide) payload = (uint32_t)payload;
    switch (test) {
    case 0: return value == payload;
    case 2: return value >= payload;
    case 3: return wide ? (int64_t)(value - payload) >= 0 : (int32_t)(value - payload) >= 0;
    case 4: return value & payload;
    default: return ~(value | payload) & (wide ? ~0ull : ~0u);
    }
}

/* Methods. Each returns false if the channel has to wait and try the same method again. */

static bool host_method(struct channel *channel, uint32_t method, uint32_t data) {
    uint32_t *r = channel->host;
    REG(r, method) = data;
    switch (method) {
    case 0x00: channel->is_copy[channel->subchannel] = (data & 0xff) == 0xb5; break;
    case 0x20: interrupt_due = true; break;
    case 0x1c: /* SEMAPHORED */
        if (BITS(data, 4, 0) != 2 && BITS(data, 4, 0) != 16)
            return acquired(PAIR(r, 0x10, 0x14), REG(r, 0x18), false, data & 1 ? 0 : data & 4 ? 3 : 4);
        release(PAIR(r, 0x10, 0x14), REG(r, 0x18), false, !BITS(data, 24, 24), host_reduction(data & 16, BITS(data, 30, 27)));
        break;
    case 0x6c: /* SEM_EXECUTE */
        if ((data & 7) != 1 && (data & 7) != 6) return acquired(PAIR(r, 0x60, 0x5c), PAIR(r, 0x68, 0x64), BITS(data, 24, 24), data & 7);
        release(PAIR(r, 0x60, 0x5c), PAIR(r, 0x68, 0x64), BITS(data, 24, 24), BITS(data, 25, 25),
                host_reduction((data & 7) == 6, BITS(data, 30, 27)));
    }
    return true;
}

static uint64_t line_bytes(uint32_t *r, bool remap) {
    return REG(r, 0x418) * (remap ? (BITS(REG(r, 0x708), 17, 16) + 1) * (BITS(REG(r, 0x708), 25, 24) + 1) : 1ull);
}

static void copy_line(uint32_t *r, bool remap, uint64_t to, uint64_t from) {
    uint32_t map = REG(r, 0x708), unit = BITS(map, 17, 16) + 1, parts = BITS(map, 25, 24) + 1;
    uint64_t length = line_bytes(r, remap);
    if (!remap || (map & 7) < 4) return transfer(to, from, length);
    char pattern[4 * 3 * 1024];
    for (uint32_t i = 0; i < sizeof pattern / unit && i * unit < length; i++)
        memcpy(pattern + i * unit, &REG(r, (map >> 4 * (i % parts) & 7) == 5 ? 0x704 : 0x700), unit);
    for (uint64_t done = 0; done < length; done += sizeof pattern) store(to + done, pattern, MIN(sizeof pattern, length - done));
}

/* Arrays are tiled on a real card. Here rows simply follow each other, and layers are ignored. */
static uint64_t array_row(uint32_t *r, bool remap, uint32_t shape, uint64_t line) {
    uint32_t map = REG(r, 0x708), element = remap ? (BITS(map, 17, 16) + 1) * (BITS(map, 25, 24) + 1) : 1;
    return ((BITS(REG(r, shape + 16), 31, 16) + line) * REG(r, shape) + BITS(REG(r, shape + 16), 15, 0)) * element;
}

/* With NVMOCK_COPY_GBPS, a copy engine holds its channel for as long as the bytes take. That is not
 * GPU time: kernels in other channels run meanwhile. */
static bool copy_is_due(struct channel *channel, uint64_t bytes) {
    static double speed = -1;
    if (speed < 0) speed = atof(getenv("NVMOCK_COPY_GBPS") ?: "0");
    if (speed <= 0 || !bytes) return true;
    if (!channel->copy_ends) channel->copy_ends = now_ns() + bytes / speed;
    if (now_ns() < channel->copy_ends) return false;
    channel->copy_ends = 0;
    return true;
}

static bool copy_method(struct channel *channel, uint32_t method, uint32_t data) {
    uint32_t *r = channel->copy;
    if (method < sizeof channel->copy) REG(r, method) = data;
    if (method != 0x300) return true; /* LAUNCH_DMA */
    bool remap = BITS(data, 10, 10);
    uint64_t lines = !(data & 3) ? 0 : BITS(data, 9, 9) ? REG(r, 0x41c) : 1;
    if (!copy_is_due(channel, lines * line_bytes(r, remap))) return false;
    for (uint64_t line = 0; line < lines; line++)
        copy_line(r, remap,
                  PAIR(r, 0x408, 0x40c) + (BITS(data, 8, 8) ? line * REG(r, 0x414) : array_row(r, remap, 0x710, line)),
                  PAIR(r, 0x400, 0x404) + (BITS(data, 7, 7) ? line * REG(r, 0x410) : array_row(r, remap, 0x72c, line)));
    if (BITS(data, 4, 3))
        release(PAIR(r, 0x240, 0x244), PAIR(r, 0x24c, 0x248), BITS(data, 27, 27), BITS(data, 4, 3) == 2,
                host_reduction(BITS(data, 19, 19), BITS(data, 17, 14)));
    interrupt_due |= BITS(data, 6, 5);
    return true;
}

static void schedule(struct channel *channel, uint64_t qmd) {
    if (channel->kernel_count == COUNT(channel->kernels)) return say("too many kernels are scheduled");
    channel->kernels[channel->kernel_count++] = qmd;
}

/* A QMD is launched when its dependence counter has been decremented to zero. The live count is
 * kept in the QMD's hardware-only field. */
static void satisfy(struct channel *channel, uint64_t address) {
    uint32_t *qmd = at(address), seen = (qmd[61] & 0xffff) + 1;
    if (seen >= BITS(qmd[4], 29, 14)) seen = 0, schedule(channel, address);
    qmd[61] = (qmd[61] & ~0xffff) | seen;
}

/* libcuda does a large memset with a kernel of 512 threads to a block, 2048 words to a block, and
 * the parameters {address, word, count}. Only the first and last 64 KiB are written. */
static void imitate_memset(const uint32_t *qmd, const uint64_t *parameters) {
    uint64_t to = parameters[0], words = parameters[2];
    bool shaped = qmd[18] >> 16 == 512 || (qmd[18] >> 16 == 32 && words == 1);
    if (!shaped || parameters[1] >> 32 || to < 1ull << 32 || labs((long)(words / 2048) - qmd[12]) > 1) return;
    for (uint64_t i = 0; i < words; i = i + 1 == 16384 && words > 32768 ? words - 16384 : i + 1)
        store(to + 4 * i, (char *)&parameters[1], 4);
}

/* Copies within the card, or from managed memory: 256 threads to a block, and {to, from, words}. */
static void imitate_memcpy(const uint32_t *qmd, const uint64_t *parameters) {
    if (qmd[18] >> 16 == 256 && parameters[0] >> 32 && parameters[1] >> 32 && parameters[2] < 1 << 18 && !parameters[3] &&
        qmd[12] == (parameters[2] + 255) / 256)
        transfer(parameters[0], parameters[1], 4 * parameters[2]);
}

/* A kernel with the parameters {MEET, address, party} stands for a collective: it adds 1 to the 32-bit
 * word at that address, and ends when the word has reached `party`. The wait takes no GPU time. */
static void imitate_meeting(struct channel *channel, const uint64_t *parameters) {
    if (parameters[0] != MEET) return;
    channel->meeting = parameters[1], channel->party = parameters[2];
    __atomic_add_fetch((uint32_t *)at(channel->meeting), 1, __ATOMIC_SEQ_CST);
}

static bool still_waits(struct channel *channel) {
    uint64_t room;
    volatile uint32_t *word = channel->meeting ? (uint32_t *)space_find(channel->meeting, &room) : NULL;
    if (!word || *word >= channel->party) channel->meeting = 0;
    return channel->meeting;
}

/* One wave of 256-thread blocks, with a small first parameter, is taken for hamipy's spin kernel,
 * and lasts that many nanoseconds. */
static uint64_t duration(struct channel *channel, const uint32_t *qmd) {
    static uint64_t usual;
    if (!usual) usual = atoll(getenv("NVMOCK_KERNEL_NS") ?: "2000");
    uint64_t bank = BITS(qmd[33], 16, 0) << 32 | qmd[32];
    if (!qmd[12] || !(qmd[20] & 1)) return 0;
    uint64_t parameter = *(uint64_t *)at(bank + 0x160);
    const uint64_t *more = at(bank + 0x168);
    imitate_memset(qmd, at(bank + 0x160));
    imitate_memcpy(qmd, at(bank + 0x160));
    imitate_meeting(channel, at(bank + 0x160));
    LOG(3, "  kernel of %u x %u, parameters %lx %lx %lx %lx %lx %lx", qmd[12], qmd[18] >> 16, parameter, more[0], more[1], more[2], more[3], more[4]);
    return qmd[12] == 168 && qmd[18] >> 16 == 256 && parameter < 4000000000 ? parameter : usual;
}

static void finish(struct channel *channel, const uint32_t *qmd) {
    for (int i = 0; i < 3; i++) {
        const uint32_t *one = qmd + (int[]){24, 28, 52}[i];
        if (BITS(one[1], 23, 23))
            release(BITS(one[1], 7, 0) << 32 | one[0], (uint64_t)one[3] << 32 | one[2], BITS(one[1], 29, 29),
                    !BITS(one[1], 31, 30), compute_reduction(BITS(one[1], 26, 26), BITS(one[1], 22, 20)));
        interrupt_due |= BITS(one[1], 28, 27);
    }
    for (int i = 0; i < 2; i++) {
        uint32_t link = qmd[16] >> 5 * i, action = BITS(link, 3, 1);
        uint64_t next = (uint64_t)qmd[i ? 14 : 15] << 8;
        if (link & 1) LOG(3, "  dependent %d: %#lx, action %u", i, next, action);
        if (link & 1) action == 4 ? satisfy(channel, next) : schedule(channel, next);
    }
}

/* Returns false while a kernel is still running. */
static bool run_kernels(struct channel *channel) {
    while (channel->kernel_count) {
        uint32_t *qmd = at(channel->kernels[channel->kernel_count - 1]);
        if (!channel->running) channel->kernel_left = duration(channel, qmd), channel->running = true;
        if (still_waits(channel)) return false;
        uint64_t spent = MIN(budget, channel->kernel_left);
        budget -= spent, channel->kernel_left -= spent, tenant->gpu_ns += spent;
        card->processes[own_process()].gpu_ns[channel->object->gpu] += spent;
        if ((channel->running = channel->kernel_left)) return false;
        channel->kernel_count--;
        finish(channel, qmd);
    }
    return true;
}

static bool compute_method(struct channel *channel, uint32_t method, uint32_t data) {
    uint32_t *r = channel->compute;
    REG(r, method) = data;
    if (method >= 0x320 && method < 0x420) { /* LOAD_INLINE_QMD_DATA */
        uint64_t qmd = (BITS(REG(r, 0x318), 7, 0) << 32 | REG(r, 0x31c)) << 8;
        store(qmd + method - 0x320, (char *)&data, 4);
        if (method == 0x41c && !BITS(((uint32_t *)at(qmd))[4], 12, 12)) schedule(channel, qmd);
    }
    switch (method) {
    case 0x1b0: channel->inline_done = 0; break; /* LAUNCH_DMA */
    case 0x1b4: {                                /* LOAD_INLINE_DATA */
        uint64_t width = REG(r, 0x180), padded = ROUND_UP(width ?: 1, 4), launch = REG(r, 0x1b0);
        uint64_t line = channel->inline_done / padded, column = channel->inline_done % padded;
        uint64_t row = launch & 1 ? line * REG(r, 0x190)
                                  : (REG(r, 0x1ac) + line) * REG(r, 0x198) + REG(r, 0x1a8);
        store(PAIR(r, 0x188, 0x18c) + row + column, (char *)&data, MIN(4, width - column));
        if ((channel->inline_done += 4) == padded * REG(r, 0x184) && BITS(launch, 5, 4) == 2)
            release(PAIR(r, 0x1dc, 0x1e0), REG(r, 0x1e4), false, !BITS(launch, 12, 12),
                    compute_reduction(launch & 2, BITS(launch, 15, 13)));
        break;
    }
    case 0x168: /* REPORT_SEMAPHORE_EXECUTE */
        if ((data & 3) == 1) return acquired(PAIR(r, 0x164, 0x160), PAIR(r, 0x15c, 0x158), BITS(data, 12, 12), 3);
        if ((data & 3) == 0)
            release(PAIR(r, 0x164, 0x160), PAIR(r, 0x15c, 0x158), BITS(data, 12, 12), !BITS(data, 4, 3),
                    compute_reduction(BITS(data, 6, 6), BITS(data, 9, 7)));
        interrupt_due |= (data & 3) == 3 || BITS(data, 2, 2) || BITS(data, 14, 13);
        break;
    case 0x1b0c: /* SET_REPORT_SEMAPHORE_D */
        if ((data & 3) == 0)
            release(PAIR(r, 0x1b00, 0x1b04), REG(r, 0x1b08), false, !BITS(data, 28, 28),
                    compute_reduction(BITS(data, 3, 3), BITS(data, 11, 9)));
        interrupt_due |= (data & 3) == 3 || BITS(data, 20, 19);
        break;
    case 0x2bc: /* SEND_SIGNALING_PCAS_B */
        if (data & 2) schedule(channel, (uint64_t)REG(r, 0x2b4) << 8);
        break;
    case 0x2c0: /* SEND_SIGNALING_PCAS2_B */
        if (1 << (data & 15) & (1 << 2 | 1 << 3 | 1 << 9 | 1 << 10)) schedule(channel, (uint64_t)REG(r, 0x2b4) << 8);
        if ((data & 15) == 7) satisfy(channel, (uint64_t)REG(r, 0x2b4) << 8);
    }
    return true;
}

static bool obey(struct channel *channel, uint32_t data) {
    uint32_t method = channel->method;
    bool done = (method < 0x100 ? host_method : channel->is_copy[channel->subchannel] ? copy_method : compute_method)(channel, method, data);
    if (done) LOG(4, "channel %u.%u method %#x = %#x", channel->id, channel->subchannel, method, data);
    return done;
}

/* Returns whether anything happened. */
static bool run_channel(struct channel *channel) {
    for (bool moved = false;; moved = true) {
        if (!run_kernels(channel)) return moved;
        if (channel->word == channel->end) {
            channel->userd[USERD_GET] = channel->get;
            if (channel->get == channel->userd[USERD_PUT] % channel->entries) return moved;
            uint64_t entry = *(volatile uint64_t *)at(channel->ring + 8 * channel->get), room, words = BITS(entry, 62, 42);
            channel->get = (channel->get + 1) % channel->entries;
            LOG(3, "channel %u: %lu words at %#llx", channel->id, words, BITS(entry, 39, 2) << 2);
            channel->word = words ? (uint32_t *)space_find(BITS(entry, 39, 2) << 2, &room) : NULL;
            channel->end = channel->word ? channel->word + words : NULL;
        } else if (channel->left) {
            if (!obey(channel, *channel->word)) return moved;
            channel->word++, channel->left--;
            if (channel->step != 3) channel->method += 4;
            if (channel->step == 5) channel->step = 3;
        } else {
            uint32_t header = *channel->word;
            channel->step = header >> 29, channel->subchannel = BITS(header, 15, 13), channel->method = BITS(header, 11, 0) * 4;
            if (channel->step == 4 && !obey(channel, BITS(header, 28, 16))) return moved;
            if (channel->step == 1 || channel->step == 3 || channel->step == 5) channel->left = BITS(header, 28, 16);
            channel->word = channel->step == 7 ? channel->end : channel->word + 1;
        }
    }
}

/* Every sixth of a second RM notes how busy the card was, and names one process. */
void engine_sample(void) {
    uint64_t now = now_ns(), passed = now - card->sampled_at, total = 0, pid = 0;
    if (passed < 1000000000 / 6) return;
    for (size_t i = 0; i < COUNT(card->tenants); i++) {
        uint64_t spent = card->tenants[i].gpu_ns - card->sampled_ns[i];
        card->sampled_ns[i] += spent, total += spent;
        if (spent && (now * 2654435761u >> 8) % total < spent) pid = card->tenants[i].pid;
    }
    card->samples[card->sample_next] = (struct sample){wall_ns() / 1000, MIN(10000, total * 10000 / passed), pid};
    card->sample_next = (card->sample_next + 1) % COUNT(card->samples);
    card->sampled_at = now;
}

/* Busy processes share the card evenly, with no turns. */
static void *run(void *unused) {
    uint64_t last = now_ns(), last_work = last, kernel_left = 0;
    prctl(PR_SET_TIMERSLACK, 1);
    for (;;) {
        card_lock();
        uint64_t now = now_ns(), wall = wall_ns(), sharers = 1;
        for (struct tenant *other = card->tenants; other < card->tenants + COUNT(card->tenants); other++)
            sharers += other != tenant && other->busy_until > now;
        budget = kernel_left ? (now - last) / sharers : 0;
        last = now, kernel_left = 0;
        if (clock_page) clock_page[0x84 / 4] = wall >> 32, clock_page[0x80 / 4] = wall;
        for (bool moved = true; moved;) {
            moved = false;
            for (size_t i = 0; i < COUNT(channels); i++) moved |= channels[i] && run_channel(channels[i]);
            if (moved) last_work = now;
        }
        bool copying = false;
        for (size_t i = 0; i < COUNT(channels); i++) {
            if (!channels[i]) continue;
            if (channels[i]->running && !channels[i]->meeting) kernel_left = MAX(kernel_left, channels[i]->kernel_left), last_work = now;
            if (channels[i]->copy_ends) copying = true, last_work = now;
        }
        tenant->busy_until = kernel_left ? now + 20000000 : 0;
        for (size_t i = 0; interrupt_due && i < COUNT(listeners); i++)
            if (listeners[i].event) (void)!write(listeners[i].fd, "", 1);
        interrupt_due = false;
        engine_sample();
        card_unlock();
        long nap = kernel_left && !copying ? MIN(MAX(kernel_left, 20000), 200000) : now - last_work < 100000000 ? 30000 : 500000;
        nanosleep(&(struct timespec){0, nap}, NULL);
    }
    return NULL;
}

static void start(void) {
    sigset_t all, old;
    pthread_t thread;
    tenant = card->tenants;
    while (tenant < card->tenants + COUNT(card->tenants) - 1 && tenant->pid && !kill(tenant->pid, 0)) tenant++;
    *tenant = (struct tenant){.pid = getpid()};
    card->sampled_ns[tenant - card->tenants] = 0;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    pthread_create(&thread, NULL, run, NULL);
    pthread_setname_np(thread, "nvmock-gpu");
    pthread_sigmask(SIG_SETMASK, &old, NULL);
}

uint32_t channel_new(struct object *object, uint64_t ring, uint32_t entries, char *userd) {
    size_t slot = 0;
    if (!tenant || tenant->pid != getpid()) start();
    while (channels[slot]) slot++;
    struct channel *channel = channels[slot] = calloc(1, sizeof *channel);
    channel->object = object, channel->ring = ring, channel->entries = entries, channel->userd = (uint32_t *)userd;
    channel->userd[USERD_GET] = channel->userd[USERD_PUT] = 0;
    channel->is_copy[4] = true;
    return channel->id = 1 + card->next_channel++ % 2000;
}

uint32_t channel_id(uint32_t client, uint32_t handle) {
    struct object *object = object_find(client, handle);
    for (size_t i = 0; i < COUNT(channels); i++)
        if (channels[i] && channels[i]->object == object) return channels[i]->id;
    return ~0u;
}

void engine_listen(struct object *event, int fd) {
    for (size_t i = 0; i < COUNT(listeners); i++)
        if (!listeners[i].event) return listeners[i].event = event, (void)(listeners[i].fd = fd);
}

void engine_clock_page(char *page) { clock_page = (uint32_t *)page; }

void engine_forget(struct object *object) {
    if ((object->class & 0xc0ff) == 0xc061 && (char *)clock_page == memory_view(object->memory)) clock_page = NULL;
    for (size_t i = 0; object->class == 0xc56f && i < COUNT(channels); i++)
        if (channels[i] && channels[i]->object == object) free(channels[i]), channels[i] = NULL;
    for (size_t i = 0; !object->memory && i < COUNT(listeners); i++)
        if (listeners[i].event == object) listeners[i].event = NULL;
}
