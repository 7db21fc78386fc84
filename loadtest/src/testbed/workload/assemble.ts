/** Turns the messages of a trace, whatever its format, into workflows that replay them. */
import { TacetError } from '@tacet/shared/errors';
import type { Call, Message, Workflow } from '../model.ts';
import { groupBy, range } from '../numbers.ts';
import { type Envelope, envelopesOf } from './messages.ts';

const MAX_MESSAGE_BYTES = 4 * 1024 * 1024;
const MAX_WORKFLOW_SECONDS = 3600;
/** What deflate leaves of a random character of base64. */
const NOISE_BYTES = 0.76;

/** Tells the user of something that was left out or assumed. */
export type OnNote = (text: string) => void;

/** A name that is not known is empty, or left out. */
export interface TracedMessage {
  /** Its line, entry or span in the file. */
  readonly position: number;
  readonly workflow: string;
  readonly label: string;
  readonly client?: string | undefined;
  readonly run?: string;
  readonly peer: string;
  readonly capability?: string;
  /** Ties a reply to its request. */
  readonly call: string;
  /** Its call fetches an agent's card. */
  readonly card?: boolean;
  readonly seconds: number;
  readonly up: boolean;
  readonly size: number;
  /** A program measured it, so `size` is the whole body and not the content alone. */
  readonly recorded?: boolean;
  readonly compressed?: number | undefined;
}

type BadMessage = (message: TracedMessage, cause: string) => TacetError;

export const quote = (text: string): string => JSON.stringify(text.slice(0, 60));

/** `unit` is what a position counts. */
export function assemble(
  messages: readonly TracedMessage[],
  unit: 'Line' | 'Entry' | 'Span',
  note: OnNote,
): Workflow[] {
  const fault: BadMessage = ({ position }, cause) =>
    new TacetError('TRACE_INVALID', `${unit} ${position} of the trace file: ${cause}`);
  const workflows: Workflow[] = [];
  const leftOut: TacetError[] = [];
  for (const [id, own] of groupBy(messages, ({ workflow }) => workflow)) {
    const constant = (name: 'label' | 'client' | 'run'): string | undefined => {
      const first = own.find((message) => message[name]);
      const other = own.find((message) => message[name] && message[name] !== first?.[name]);
      if (!first || !other) return first?.[name];
      const [here, there] = [other, first].map((message) => quote(message[name] as string));
      throw fault(
        other,
        `its ${name} is ${here}, but ${unit.toLowerCase()} ${first.position} gives this workflow ${there}.`,
      );
    };
    const [label = '', client = id, run] = [constant('label'), constant('client'), constant('run')];
    // A request goes before a reply of the same instant only if the file has them in that order.
    own.sort((a, b) => a.seconds - b.seconds);
    const excess = excessOf(own, fault);
    // In a file that someone wrote this is a slip, as of a unit. A recording is what it is, and the rest is still of use.
    if (excess && !own[0]?.recorded) throw excess;
    if (excess) leftOut.push(excess);
    else workflows.push({ id, label, client, ...(run && { run }), calls: callsOf(own, fault) });
  }
  const [first] = leftOut;
  if (first && workflows.length === 0) throw first;
  if (first) note(`Workflows too large to replay are left out: ${leftOut.length}. ${first.message}`);
  return workflows;
}

function excessOf(messages: readonly TracedMessage[], fault: BadMessage): TacetError | undefined {
  const large = messages.find(({ size }) => size > MAX_MESSAGE_BYTES);
  if (large) return fault(large, `the size ${large.size} is over the limit of 4 MiB.`);
  const late = messages.find(({ seconds }) => seconds - (messages[0]?.seconds ?? 0) > MAX_WORKFLOW_SECONDS);
  const hint = late?.recorded ? '' : ' Times are in seconds.';
  return late && fault(late, `workflow ${quote(late.workflow)} has by now lasted over an hour.${hint}`);
}

/** A request and then its replies. `from` and `to` count the workflow's messages. */
interface TracedCall {
  readonly index: number;
  readonly messages: TracedMessage[];
  readonly from: number;
  to: number;
}

/** A reply belongs to the latest request of its `call`, or else to its `peer`, or else of all. */
function pair(messages: readonly TracedMessage[], fault: BadMessage): TracedCall[] {
  const calls: TracedCall[] = [];
  const [byCall, byPeer] = [new Map<string, TracedCall>(), new Map<string, TracedCall>()];
  for (const [place, message] of messages.entries()) {
    const { up, call, peer, workflow } = message;
    if (up) {
      const opened = { index: calls.length, messages: [message], from: place, to: place };
      calls.push(opened);
      if (call) byCall.set(call, opened);
      if (peer) byPeer.set(peer, opened);
      continue;
    }
    if (calls.length === 0) {
      throw fault(message, `workflow ${quote(workflow)} starts with a reply. Its first message must go up.`);
    }
    const open = call ? byCall.get(call) : (byPeer.get(peer) ?? calls.at(-1));
    if (!open) throw fault(message, `it answers the call ${quote(call)}, but no earlier request has that name.`);
    open.messages.push(message);
    open.to = place;
  }
  return calls;
}

const gapMs = (from: TracedMessage, to: TracedMessage): number => Math.round((to.seconds - from.seconds) * 1e6) / 1e3;

/** Each call waits for those that had ended when it began, and for no other. So calls that overlapped do so again. */
function callsOf(messages: readonly TracedMessage[], fault: BadMessage): Call[] {
  const calls = pair(messages, fault);
  const unended = calls.toSorted((a, b) => b.to - a.to);
  // Ended, and not yet implied by a later call that has waited for them and ended too.
  let awaited: TracedCall[] = [];
  return calls.map(({ index, from, messages: own }) => {
    while ((unended.at(-1)?.to ?? from) < from) {
      const ended = unended.pop() as TracedCall;
      awaited = [...awaited.filter(({ to }) => to > ended.from), ended];
    }
    const waitsFor = awaited.map((earlier) => earlier.index).sort((a, b) => a - b);
    const inTurn = index === 0 || (waitsFor.length === 1 && waitsFor[0] === index - 1);
    const before = [messages[awaited.at(-1)?.to ?? 0], ...own];
    const [request, ...replies] = own.map((message, i) => ({
      afterMs: gapMs(before[i] as TracedMessage, message),
      ...contentOf(message, envelopeAt(i, own.length - 1)),
    }));
    const { peer, capability } = own[0] as TracedMessage;
    const extras = { ...(capability && { capability }), ...(!inTurn && { waitsFor }) };
    return { ...(request as Message), peer: peer || 'agent', replies, ...extras };
  });
}

/** In a longer stream, the events between the second and the last are all like the third. */
const LONGEST = 4;
const ENVELOPES = range(LONGEST + 1).map(envelopesOf);

function envelopeAt(index: number, replies: number): Envelope {
  const all = ENVELOPES[Math.min(replies, LONGEST)] as Envelope[];
  return (index === replies ? all.at(-1) : all[Math.min(index, LONGEST - 1)]) as Envelope;
}

/** Content that, in the testbed's envelope, comes to the recorded size and compresses to about the recorded one. */
function contentOf({ size: bytes, recorded, compressed }: TracedMessage, envelope: Envelope): Omit<Message, 'afterMs'> {
  const size = recorded ? Math.max(0, bytes - envelope.bytes) : bytes;
  if (compressed === undefined) return { size };
  return { size, noise: Math.min(size, Math.max(0, Math.round((compressed - envelope.compressed) / NOISE_BYTES))) };
}
