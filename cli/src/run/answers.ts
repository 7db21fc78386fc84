/** An agent's answers as text for a terminal. */
import { asObject, isSettled, type Json, type JsonObject, objectsIn, stringifyJson, textOf } from '@tacet/shared/a2a';
import { printable } from '../output.ts';

/** For a table's cell or a status line, where a line break could pass for another row. */
export const oneLine = (value: Json | undefined): string => printable(textOf(value)).replace(/\s+/g, ' ');

/** `TASK_STATE_INPUT_REQUIRED` as `input-required`. */
export function stateOf(task: JsonObject): string {
  return oneLine(asObject(task.status).state).replace('TASK_STATE_', '').toLowerCase().replaceAll('_', '-');
}

export function printJsonLine(value: Json): void {
  console.log(printable(stringifyJson(value)));
}

function partText(part: JsonObject): string {
  if (typeof part.text === 'string') return part.text;
  if (part.data !== undefined) return `${stringifyJson(part.data)}\n`;
  const where =
    typeof part.raw === 'string' ? `${Buffer.byteLength(part.raw, 'base64')} bytes, which --save keeps` : part.url;
  if (where === undefined) return `${stringifyJson(part)}\n`;
  return `[file: ${[part.filename, part.mediaType, where].map(textOf).filter(Boolean).join(', ')}]\n`;
}

/** Prints content to standard output as it comes, and at the end where the task stands to standard error. */
export class AnswerPrinter {
  #midLine = false;
  #silent = true;
  readonly #task: JsonObject = {};
  /** How much of each artifact and message is out, since a task's later snapshot repeats what its updates have said. */
  readonly #printed = new Map<Json | undefined, number>();

  /** The id of a task that has neither ended nor asked for anything. */
  get running(): string | undefined {
    const { id, status } = this.#task;
    return status && !isSettled(asObject(status).state) ? textOf(id) : undefined;
  }

  /** Whether no artifact or message has come yet. */
  get silent(): boolean {
    return this.#silent;
  }

  /** Takes a result or a stream event. */
  take(event: Json, { quietly = false } = {}): void {
    const { task, message, statusUpdate, artifactUpdate } = asObject(event);
    const subject = asObject(task ?? statusUpdate ?? artifactUpdate ?? message);
    this.#task.id ??= subject.id ?? subject.taskId ?? null;
    this.#task.contextId ??= subject.contextId ?? null;
    if (!message) this.#task.status = subject.status ?? this.#task.status ?? {};
    if (quietly) return;
    for (const artifact of objectsIn(subject.artifacts)) {
      const done = this.#printed.get(artifact.artifactId);
      const rest = done === undefined ? '' : objectsIn(artifact.parts).map(partText).join('').slice(done);
      if (done === undefined) this.#print(artifact);
      else if (rest) this.#print({ ...artifact, parts: [{ text: rest }] }, true);
    }
    if (artifactUpdate) this.#print(asObject(subject.artifact), subject.append === true);
    const said = asObject(message ?? asObject(subject.status).message);
    if (!said.messageId || !this.#printed.has(said.messageId)) this.#print(said);
    // Some agents leave their answer in the history alone.
    const last = objectsIn(subject.history).at(-1);
    if (this.#silent && this.running === undefined && last?.role === 'ROLE_AGENT') this.#print(last);
  }

  endLine(): void {
    if (this.#midLine) process.stdout.write('\n');
    this.#midLine = false;
  }

  /** Returns the exit code: 1 for a task that ended without doing its work. */
  finish({ quietly = false } = {}): number {
    const { id, contextId } = this.#task;
    const state = stateOf(this.#task);
    const facts = [id && `task ${oneLine(id)}`, contextId && `context ${oneLine(contextId)}`, state].filter(Boolean);
    if (!quietly && facts.length > 0) console.error(facts.join(', '));
    return ['failed', 'rejected', 'canceled'].includes(state) ? 1 : 0;
  }

  #print(holder: JsonObject, append = false): void {
    const id = holder.artifactId ?? holder.messageId;
    let length = (append && this.#printed.get(id)) || 0;
    for (const part of objectsIn(holder.parts)) {
      if (!append || typeof part.text !== 'string') this.endLine();
      const raw = partText(part);
      const text = printable(raw);
      length += raw.length;
      process.stdout.write(text);
      this.#silent = false;
      if (text) this.#midLine = !text.endsWith('\n');
      // Only chunks of one artifact run together, and those come as its parts.
      append = holder.artifactId !== undefined;
    }
    if (id) this.#printed.set(id, length);
  }
}
