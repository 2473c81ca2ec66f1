// SPDX-License-Identifier: MIT
/* The producer's side of a ring. */
#include <string.h>

#include "ring.h"

#define PAUSES_AFTER_COLLISION 64
/* Messages that come closer together than this, in ns, are a stream. */
#define STREAM_GAP 500
/* No producer writes this fast, so a message that comes sooner was mostly left as it was. */
#define BYTES_PER_NS_MAX 512
#define BACKLOG_TO_GIVE_UP 2
/* In a smaller ring, a producer that goes round would take the first slots for its backlog. */
#define SLOTS_TO_TURN_BACK 8
/* Viewers move while we look, so one pass can miss the slot that is bound to be there. */
#define LATEST_PASSES 64

enum verdict {
	USABLE,
	IN_USE,
	BACKLOG
};

/*
 * What consumers and keepers have to say about a slot. @position is that of a broadcast message in
 * it, or 0. The cursor is read before the map, as a consumer marks its map before it moves on.
 */
static enum verdict objection(const struct gs_ring *ring, uint32_t slot, uint64_t position)
{
	uint32_t limit = ring->mode == GPUSHARE_QUEUE ? 0 : gs_member_limit(ring);

	for (uint32_t i = 0; i < limit; i++) {
		const struct gs_member *member = &ring->header->members[i];

		if (!(atomic_load(&member->state) & GS_MEMBER_CONSUMER))
			continue;
		if (position && atomic_load(&member->cursor) <= position)
			return BACKLOG;
		if (atomic_load(gs_held_word(ring, i, slot)) >> slot % 64 & 1)
			return IN_USE;
	}
	return atomic_load(&ring->keepers[slot]) ? IN_USE : USABLE;
}

static enum verdict judge(const struct gs_ring *ring, uint32_t slot, uint64_t word)
{
	uint64_t position;

	if (word == GS_FREE)
		return objection(ring, slot, 0);
	if (ring->mode == GPUSHARE_QUEUE)
		return gs_word_state(word) == GS_OFFERED ? BACKLOG : IN_USE;
	if (gs_word_state(word) != GS_READY)
		return IN_USE;
	/* If this is a later message's, the word has changed too, and the claim will fail. */
	position = atomic_load_explicit(&ring->slots[slot].position, memory_order_acquire);
	if (ring->mode == GPUSHARE_BROADCAST)
		return objection(ring, slot, position);
	return gs_ring_passed(ring, position + 1) ? objection(ring, slot, 0) : IN_USE;
}

/* We claim and then look again, and a consumer marks and then looks: one sees the other. */
static bool claim(struct gs_port *port, uint32_t slot, uint64_t word)
{
	const struct gs_ring *ring = port->ring;

	if (!atomic_compare_exchange_strong(&ring->slots[slot].word, &word,
					    gs_word(GS_LOANED, port->self, 0)))
		return false;
	if (objection(ring, slot, 0) == USABLE)
		return true;
	atomic_store(&ring->slots[slot].word, GS_FREE);
	gs_ring_wake(ring, GPUSHARE_PRODUCER);
	return false;
}

static uint32_t advance(const struct gs_ring *ring, uint32_t slot, uint64_t by)
{
	uint64_t next = slot + by;

	return next < ring->slot_count ? next : next % ring->slot_count;
}

/* Field by field: a compound literal becomes a string instruction, which costs as much as a claim. */
static void describe_loan(const struct gs_port *port, uint32_t slot, struct gpushare_message *loan)
{
	loan->data = port->data + slot * port->ring->stride;
	loan->length = port->ring->slot_size;
	loan->sequence = 0;
	loan->timestamp = 0;
	loan->skipped = 0;
	loan->deliveries = 0;
	loan->slot = slot;
	memset(loan->meta, 0, sizeof(loan->meta));
}

/*
 * Slots go round in turn, so that a batch of messages tends to lie side by side. But light messages
 * take turns with a queue's first slots while consumers keep up: a walk through many sets off a
 * consumer's prefetchers, which take away the lines that are to be filled next. Heavy ones would be
 * slow to write over, while a consumer's cache still has them.
 */
static bool may_turn_back(const struct gs_port *port, uint32_t slot, size_t count)
{
	return slot == GS_FIRST_SLOTS && count == 1 && port->ring->mode == GPUSHARE_QUEUE &&
	       port->ring->slot_count >= SLOTS_TO_TURN_BACK && gs_hint(port->light);
}

static int scan(struct gs_port *port, struct gpushare_message *messages, size_t count,
		bool thorough)
{
	const struct gs_ring *ring = port->ring;
	_Atomic uint32_t *hint = &ring->header->next_slot;
	uint32_t slot = advance(ring, gs_hint(*hint), 0);
	uint32_t got = 0, backlog = 0;

	if (may_turn_back(port, slot, count) && atomic_load(&ring->slots[0].word) == GS_FREE)
		slot = 0;
	/* Fetched by a load, the line would have to be fetched again for the claim. */
	if (count && !thorough)
		gs_port_prefetch(port, slot, false);
	for (uint32_t left = ring->slot_count; left; left--, slot = advance(ring, slot, 1)) {
		uint64_t word = atomic_load(&ring->slots[slot].word);
		enum verdict verdict = judge(ring, slot, word);
		uint32_t ahead;

		if (verdict == BACKLOG && (got || !thorough) && ++backlog == BACKLOG_TO_GIVE_UP)
			break;
		if (verdict == USABLE && !count)
			return 1;
		if (verdict != USABLE || !claim(port, slot, word))
			continue;
		/* Points other producers past all that we hope to take. */
		if (!got)
			gs_hint_set(*hint, advance(ring, slot, count));
		ahead = advance(ring, slot, gs_prefetch_distance(count));
		gs_port_prefetch(port, ahead, count == 1);
		if (may_turn_back(port, ahead, count))
			gs_port_prefetch(port, 0, true);
		describe_loan(port, slot, &messages[got++]);
		if (got == count)
			return got;
	}
	if (got)
		gs_hint_set(*hint, advance(ring, messages[got - 1].slot, 1));
	return got ? (int)got : -EAGAIN;
}

GS_ASIDE static int loan_latest(struct gs_port *port, struct gpushare_message *messages,
				size_t count)
{
	uint32_t got = 0;

	if (!count)
		return gs_port_can_reserve(port, GPUSHARE_PRODUCER) ? scan(port, NULL, 0, true) :
								      -EAGAIN;
	while (got < count && gs_port_reserve(port, GPUSHARE_PRODUCER)) {
		int passes = LATEST_PASSES;

		while (passes && scan(port, &messages[got], 1, true) < 0)
			passes--;
		if (!passes) {
			atomic_fetch_sub(&gs_port_member(port, GPUSHARE_PRODUCER)->holding, 1);
			break;
		}
		got++;
	}
	return got ? (int)got : -EAGAIN;
}

int gs_port_loan(struct gs_port *port, struct gpushare_message *messages, size_t count,
		 bool thorough)
{
	/*
	 * For a reply, this overlaps with the arrival of the request. On Intel's CPUs a polling
	 * consumer would have taken the line back by the time it is written.
	 */
	if (count && gs_hint(port->lone) && gs_hint(port->light) && gs_cpu_is_amd())
		gs_port_prefetch_entry(port);
	if (atomic_load(&port->ring->header->ending))
		return gs_fail_ended_to_send();
	if (port->ring->mode == GPUSHARE_LATEST)
		return loan_latest(port, messages, count);
	return scan(port, messages, count, thorough);
}

static void loan_is_over(struct gs_port *port)
{
	if (port->ring->mode == GPUSHARE_LATEST)
		gs_port_unreserve(port, GPUSHARE_PRODUCER);
	else
		gs_ring_wake(port->ring, GPUSHARE_PRODUCER);
}

void gs_port_abandon(struct gs_port *port, uint32_t slot)
{
	atomic_store(&port->ring->slots[slot].word, GS_FREE);
	loan_is_over(port);
}

int gs_port_publish(struct gs_port *port, uint32_t index, uint64_t *sequence)
{
	const struct gs_ring *ring = port->ring;
	struct gs_slot *slot = &ring->slots[index];
	uint64_t tail = atomic_load_explicit(&port->tail, memory_order_acquire);

	for (;; tail = gs_ring_tail(ring, tail)) {
		uint64_t entry = gs_entry_load(ring, tail);

		if (entry == (tail | ring->mask))
			return gs_fail_ended_to_send();
		if (tail >= GS_POSITION_MAX)
			return gs_ring_fail_damaged(ring);
		if (gs_entry_position(ring, entry, tail) >= tail)
			continue;
		/* The word says where to look, should we die; the exchange is what publishes. */
		atomic_store_explicit(&slot->position, tail, memory_order_release);
		atomic_store_explicit(&slot->word, gs_word(GS_OFFERED, port->self, tail),
				      memory_order_release);
		if (atomic_compare_exchange_strong(&ring->entries[tail & ring->mask], &entry,
						   (tail & ~ring->mask) | index))
			break;
		/* The winner may have a batch to publish, which goes faster undisturbed. */
		for (int i = 0; i < PAUSES_AFTER_COLLISION; i++)
			gs_relax();
	}
	/* Pairs with the loads of this hint: all before it is published. */
	atomic_store_explicit(&port->tail, tail + 1, memory_order_release);
	*sequence = tail - gs_ring_first(ring);
	gs_ring_wake(ring, GPUSHARE_CONSUMER);
	if (ring->mode != GPUSHARE_QUEUE) {
		/* Only now may producers take it: an offer can lose its position to another. */
		atomic_store(&slot->word, gs_word(GS_READY, 0, tail));
		loan_is_over(port);
	}
	return 0;
}

/* Moves a line to the cache that cores share. CPUs that lack the instruction ignore it. */
static void demote(const void *address)
{
#ifdef __x86_64__
	__asm__ volatile("cldemote (%0)" : : "r"(address));
#else
	(void)address;
#endif
}

/* A waiting consumer gets the lines sooner from there, but a stream would pay half its rate. */
void gs_port_hand_over(struct gs_port *port, const struct gpushare_message *message, uint64_t now)
{
	uint64_t gap = now - gs_hint(port->offered_at);

	if (gap > STREAM_GAP) {
		demote(&port->ring->slots[message->slot]);
		demote(port->data + message->slot * port->ring->stride);
	}
	gs_hint_set(port->lone, gap > STREAM_GAP);
	gs_hint_set(port->light, message->length <= GS_SMALL_MESSAGE ||
					 message->length / BYTES_PER_NS_MAX > gap);
	gs_hint_set(port->offered_at, now);
}
