/** The A2A messages of a workflow's calls. A live run sends them, and the simulator takes its sizes from them. */
import { deflateRawSync, gzipSync } from 'node:zlib';
import { compressRequest } from '@tacet/client/link';
import { gzipBody, gzipStream } from '@tacet/runtime/gzip';
import { utf8 } from '@tacet/shared/bytes';
import { answersTo, type Call, type Message, type Workflow } from '../model.ts';
import { range } from '../numbers.ts';
import { type Random, seededRandom } from '../random.ts';
import { randomBytes, textOf } from './text.ts';

export interface Texts {
  readonly request: string;
  readonly replies: readonly string[];
}

/** The content of each call, which the workflow's id fixes. */
export function textsOf({ id, content = 'random', calls }: Workflow): Texts[] {
  const next = textOf(content, seededRandom('text', id));
  const fill = ({ size, noise = size }: Message): string => next(noise).padEnd(size, 'a');
  return calls.map((call) => ({ request: fill(call), replies: answersTo(call).map(fill) }));
}

/** The parameters of `SendMessage` or `SendStreamingMessage`. */
export function requestOf({ replies }: Call, text: string, messageId: string): object {
  const message = { messageId, role: 'ROLE_USER', parts: [{ text }] };
  // Without this, an agent would send the request back as the task's history.
  return { message, ...(replies.length > 1 && { configuration: { historyLength: 0 } }) };
}

export type AgentResult = Partial<Record<'message' | 'task' | 'artifactUpdate' | 'statusUpdate', object>>;

/** A lone reply is a message. A stream is a task, its artifacts, and the status that completes it. */
export function repliesOf(
  { appends }: Call,
  texts: readonly string[],
  { taskId, contextId, messageId }: Record<'taskId' | 'contextId' | 'messageId', string>,
): AgentResult[] {
  return texts.map((text, index) => {
    const parts = [{ text }];
    const message = { messageId, role: 'ROLE_AGENT', parts };
    const artifact = { artifactId: appends ? 'answer' : String(index), parts };
    if (texts.length === 1) return { message: { ...message, contextId } };
    if (index === 0) {
      return { task: { id: taskId, contextId, status: { state: 'TASK_STATE_WORKING' }, artifacts: [artifact] } };
    }
    if (index < texts.length - 1) return { artifactUpdate: { taskId, contextId, artifact, append: appends } };
    return { statusUpdate: { taskId, contextId, status: { state: 'TASK_STATE_COMPLETED', message } } };
  });
}

const uuid = (random: Random): string =>
  randomBytes(random, 16)
    .toString('hex')
    .replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');

function bodiesOf(call: Call, texts: Texts, random: Random): { request: Uint8Array; replies: Uint8Array[] } {
  const streams = texts.replies.length > 1;
  const method = streams ? 'SendStreamingMessage' : 'SendMessage';
  const json = (rest: object): string => JSON.stringify({ jsonrpc: '2.0', id: 1, ...rest });
  const request = utf8(json({ method, params: requestOf(call, texts.request, uuid(random)) }));
  const ids = { taskId: uuid(random), contextId: uuid(random), messageId: uuid(random) };
  const replies = repliesOf(call, texts.replies, ids).map((result) =>
    utf8(streams ? `data: ${json({ result })}\n\n` : json({ result })),
  );
  return { request, replies };
}

/** The bytes around a message's content, and about what they compress to. */
export interface Envelope {
  readonly bytes: number;
  readonly compressed: number;
}

/** The envelopes of a call with so many replies: the request's, and then each reply's. */
export function envelopesOf(replies: number): Envelope[] {
  const call = { afterMs: 0, size: 0, peer: '', replies: range(replies).map(() => ({ afterMs: 0, size: 0 })) };
  const bodies = bodiesOf(call, { request: '', replies: call.replies.map(() => '') }, seededRandom('envelopes'));
  const weigh = (body: Uint8Array, dictionary?: Uint8Array): Envelope => ({
    bytes: body.length,
    compressed: (dictionary ? deflateRawSync(body, { dictionary }) : gzipSync(body)).length,
  });
  return [weigh(bodies.request), ...bodies.replies.map((body, i) => weigh(body, bodies.replies[i - 1]))];
}

/** The workflow, with each message's envelope and with what the product's own compression leaves of it. */
export async function weighed(workflow: Workflow): Promise<Workflow> {
  const random = seededRandom('ids', workflow.id);
  const calls: Call[] = [];
  for (const [index, texts] of textsOf(workflow).entries()) {
    const call = workflow.calls[index] as Call;
    const { request, replies } = bodiesOf(call, texts, random);
    const sizes = await compressedSizes(replies);
    calls.push({
      ...withWeight(call, request, (await compressRequest(request))?.length),
      replies: answersTo(call).map((reply, i) => withWeight(reply, replies[i] as Uint8Array, sizes[i])),
    });
  }
  return { ...workflow, calls };
}

function withWeight<T extends Message>(message: T, body: Uint8Array, compressed = body.length): T {
  return { ...message, envelope: body.length - message.size, shrinksTo: compressed / body.length };
}

async function compressedSizes(replies: readonly Uint8Array[]): Promise<(number | undefined)[]> {
  if (replies.length === 1) return [(await gzipBody(replies[0] as Uint8Array))?.length];
  const sizes: number[] = [];
  for await (const piece of gzipStream(replies)) sizes.push(piece.length);
  const [last = 0, trailer = 0] = sizes.splice(-2);
  return [...sizes, last + trailer];
}
