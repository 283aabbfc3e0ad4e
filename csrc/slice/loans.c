/* Video memory that is shared. The process that allocated a block pays for it. Each further hold on
 * the block, by a duplicate, an import or an exported descriptor, is a loan. When the owner frees
 * the block or dies, its loans become orphans, and the slice as a whole pays until the last one
 * ends. The orphans' total is counted anew after each change, so no kill leaves it half updated. */
#include <stdlib.h>

#include "slice/slice.h"

/* A loan's `holder` word: a serial number, these flags, and the slot that made it. */
#define SLOT_MASK (HS_SLOTS - 1)
#define READY (UINT64_C(1) << 12)
#define DESCRIPTOR (UINT64_C(1) << 13)
#define SERIAL_SHIFT 16
/* In its `block` word. */
#define ORPHAN (UINT64_C(1) << 63)

static struct loan *first_loan(struct cache *cache)
{
    return (struct loan *)((uintptr_t)cache + sizeof *cache);
}

static size_t loans_used(const struct extension_head *ours)
{
    return min64(LOAD(ours->loans_used), MOST_LOANS);
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is the name that it declares
#define EACH_LOAN(name, cache)                                                                     \
    for (struct loan *name = first_loan(cache);                                                    \
         name < first_loan(cache) + loans_used(&(cache)->ours); name++)
// NOLINTEND(bugprone-macro-parentheses)

struct orphan {
    uint64_t block;
    uint32_t units, card;
};

static int by_block(const void *left, const void *right)
{
    const struct orphan *a = left;
    const struct orphan *b = right;
    return (a->block > b->block) - (a->block < b->block);
}

/* Each block counts once, however many hold it. */
static void add_up(struct orphan *orphans, size_t count, uint64_t units[HS_CARDS])
{
    qsort(orphans, count, sizeof *orphans, by_block);
    for (size_t i = 0; i < count; i++)
        if (!i || orphans[i].block != orphans[i - 1].block)
            units[orphans[i].card % HS_CARDS] += orphans[i].units;
}

/* The word's top half counts the recounts, so that an older one cannot replace a newer. */
static void recount(struct cache *cache, uint32_t card)
{
    struct orphan *orphans = malloc(MOST_LOANS * sizeof *orphans);
    uint64_t *total = &cache->ours.cards[card % HS_CARDS].orphans;
    for (uint64_t word = LOAD(*total); orphans;) {
        uint64_t units[HS_CARDS] = {0};
        size_t count = 0;
        EACH_LOAN (loan, cache) {
            if (LOAD(loan->holder) & READY && LOAD(loan->block) & ORPHAN)
                orphans[count++] = (struct orphan){LOAD(loan->block), loan->units, loan->card};
        }
        add_up(orphans, count, units);
        if (CAS(*total, word, ((word >> 32) + 1) << 32 | min64(units[card % HS_CARDS], INT32_MAX)))
            break;
    }
    free(orphans);
}

static void end(struct cache *cache, struct loan *loan, uint64_t holder)
{
    uint32_t card = loan->card;
    if (CAS(loan->holder, holder, 0) && (uint32_t)LOAD(cache->ours.cards[card % HS_CARDS].orphans))
        recount(cache, card);
}

/* A descriptor can be closed unseen, which matters once it may be the block's last holder. */
static void end_if_closed(struct cache *cache, struct loan *loan)
{
    uint64_t holder = LOAD(loan->holder);
    if (holder & DESCRIPTOR && tether_state(&loan->tether) == TETHER_CLOSED)
        end(cache, loan, holder);
}

/* The loans of every block whose name has these bits. A name is soon given out again, so `salt`
 * makes it another. It goes round until nothing changes, since a loan may be copied meanwhile. */
static void orphan(struct cache *cache, uint64_t name, uint64_t mask, uint64_t salt)
{
    uint32_t cards = 0;
    for (bool changed = true; changed;) {
        changed = false;
        EACH_LOAN (loan, cache) {
            uint64_t block = LOAD(loan->holder) & READY ? LOAD(loan->block) : ORPHAN;
            if (block & ORPHAN || (block ^ name) & mask & ~ORPHAN)
                continue;
            CAS(loan->block, block, (block ^ salt) | ORPHAN);
            end_if_closed(cache, loan);
            cards |= 1U << loan->card % HS_CARDS;
            changed = true;
        }
    }
    for (uint32_t card = 0; cards >> card; card++)
        if (cards >> card & 1)
            recount(cache, card);
}

static struct loan *find(struct cache *cache, struct holding hold, uint64_t *holder)
{
    EACH_LOAN (loan, cache) {
        *holder = LOAD(loan->holder);
        if (*holder & READY && loan->name == hold.name &&
            (hold.fd >= 0) == !!(*holder & DESCRIPTOR) &&
            (hold.fd < 0 || tether_leads_to(&loan->tether, hold.fd)))
            return loan;
    }
    return NULL;
}

static bool add_loan(struct slice *slice, size_t count)
{
    pthread_mutex_lock(&slice->guard);
    bool given = blocks_for_loans(slice_descriptor(slice), count) == 0;
    pthread_mutex_unlock(&slice->guard);
    if (given)
        raise_to(&slice->cache->ours.loans_used, count);
    return given;
}

static struct loan *claim(struct slice *slice, uint64_t holder)
{
    struct cache *cache = slice->cache;
    for (size_t i = 0; i < MOST_LOANS && (i < loans_used(&cache->ours) || add_loan(slice, i + 1));
         i++) {
        uint64_t none = 0;
        if (!LOAD(first_loan(cache)[i].holder) && CAS(first_loan(cache)[i].holder, none, holder))
            return &first_loan(cache)[i];
    }
    return NULL;
}

bool loans_share(struct slice *slice, struct holding from, struct holding to, int card,
                 uint64_t bytes)
{
    struct cache *cache = slice->cache;
    uint64_t holder;
    const struct loan *source = find(cache, from, &holder);
    if (!source && !bytes)
        return true;
    holder = ADD(cache->ours.loan_serial, 1) << SERIAL_SHIFT | (uint64_t)slice->slot;
    struct loan *loan = claim(slice, holder);
    if (!loan) {
        loans_sweep(cache, false);
        if (!(loan = claim(slice, holder)))
            return false;
    }
    uint64_t block = source ? LOAD(source->block) : from.name & ~ORPHAN;
    loan->name = to.name;
    loan->card = source ? source->card : (uint32_t)card;
    loan->units = source ? source->units : (uint32_t)(bytes >> UNIT_SHIFT);
    STORE(loan->block, block);
    if (to.fd >= 0)
        tether_tie(&loan->tether, to.fd);
    SWAP(loan->holder, holder | READY | (to.fd >= 0 ? DESCRIPTOR : 0));
    if (source && LOAD(source->block) & ORPHAN) { /* perhaps only since it was read */
        STORE(loan->block, LOAD(source->block));
        recount(cache, loan->card);
    }
    return true;
}

void loans_release(struct cache *cache, struct holding hold)
{
    uint64_t holder;
    if (LIKELY(!loans_used(&cache->ours)))
        return;
    struct loan *loan = find(cache, hold, &holder);
    if (loan) {
        uint64_t block = LOAD(loan->block);
        end(cache, loan, holder);
        EACH_LOAN (other, cache) {
            if (block & ORPHAN && LOAD(other->block) == block)
                end_if_closed(cache, other);
        }
    } else if (hold.fd < 0) {
        orphan(cache, hold.name, UINT64_MAX, ADD(cache->ours.loan_serial, 1) * 0x9e3779b97f4a7c15);
    }
}

void loans_owner_died(struct cache *cache, const uint32_t clients[SLOT_CLIENTS])
{
    for (int i = 0; i < SLOT_CLIENTS; i++)
        if (clients[i])
            orphan(cache, (uint64_t)clients[i] << 32, (uint64_t)UINT32_MAX << 32, 0);
    for (uint32_t card = 0; loans_used(&cache->ours) && card < HS_CARDS; card++)
        if (LOAD(cache->ours.cards[card].key)) /* it may have died before a recount of its own */
            recount(cache, card);
}

/* A descriptor that cannot be followed is taken to last as long as the process that exported it. */
static bool ends_with_slot(const struct loan *loan, uint64_t holder)
{
    return holder && (!(holder & DESCRIPTOR) || !loan->tether.path[0]);
}

void loans_holder_died(struct cache *cache, int slot)
{
    EACH_LOAN (loan, cache) {
        uint64_t holder = LOAD(loan->holder);
        if (ends_with_slot(loan, holder) && (holder & SLOT_MASK) == (uint64_t)slot)
            end(cache, loan, holder);
    }
}

void loans_sweep(struct cache *cache, bool deserted)
{
    EACH_LOAN (loan, cache) {
        uint64_t holder = LOAD(loan->holder);
        bool over = false;
        if (ends_with_slot(loan, holder)) { /* release 0.1.0 clears a slot, but not its loans */
            over = LOAD(cache->slots[holder & SLOT_MASK].state) == SLOT_FREE;
        } else if (holder) {
            enum tether_state state = tether_state(&loan->tether);
            over = state == TETHER_CLOSED || (deserted && state == TETHER_UNSEEN);
        }
        if (over)
            end(cache, loan, holder);
    }
}

static bool owner_is_dead(const struct loan *loan, const struct census *census)
{
    for (size_t i = 0; i < census->dead_count; i++)
        if (!((loan->block ^ (uint64_t)census->dead_clients[i] << 32) << 1 >> 33))
            return true;
    return false;
}

void loans_read(int fd, const struct census *census, uint64_t units[HS_CARDS])
{
    size_t used = min64(census->loans_used, MOST_LOANS);
    struct loan *loans = used ? malloc(used * (sizeof *loans + sizeof(struct orphan))) : NULL;
    if (loans && hs_read_at(fd, loans, used * sizeof *loans, sizeof(struct cache))) {
        struct orphan *orphans = (struct orphan *)(loans + used);
        size_t count = 0;
        for (const struct loan *loan = loans; loan < loans + used; loan++)
            if (loan->holder & READY &&
                (!ends_with_slot(loan, loan->holder) || census->alive[loan->holder & SLOT_MASK]) &&
                (loan->block & ORPHAN || owner_is_dead(loan, census)))
                orphans[count++] = (struct orphan){loan->block | ORPHAN, loan->units, loan->card};
        add_up(orphans, count, units);
    }
    free(loans);
}
