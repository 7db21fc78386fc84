/** Puts an agent's results and stream events together. */

import {
  asObject,
  isSettled,
  type Json,
  type JsonObject,
  objectsIn,
  stringifyJson,
  TASK_STATES,
  textOf,
} from '@tacet/shared/a2a';
import { MAX_ID_CHARS } from '../calls/names.ts';

/** What one result may take as JSON. The official client drops a server that sends it a line of 10 MiB. */
export const MAX_RESULT_BYTES = 8 * 1024 * 1024;
/** For the members around a piece, and so also a bound on their number. */
const WRAPPING_BYTES = 512;
const MAX_PROGRESS_CHARS = 1000;

export type AnswerPiece =
  | { readonly kind: 'text'; text: string; readonly name: string }
  | { readonly kind: 'data'; readonly json: string }
  | { readonly kind: 'url'; readonly url: string; readonly name: string; readonly mediaType: string }
  | { readonly kind: 'file'; readonly chunks: Buffer[]; readonly name: string; readonly mediaType: string };

/** An artifact or a message. */
interface PieceList {
  readonly pieces: AnswerPiece[];
  bytes: number;
  /** Whether its end is left out. */
  cut: boolean;
}

const idOf = (value: Json | undefined): string => (textOf(value).length > MAX_ID_CHARS ? '' : textOf(value));
const jsonBytes = (text: string): number => Buffer.byteLength(JSON.stringify(text));

function pieceOf(part: JsonObject): AnswerPiece {
  const [name, mediaType] = [textOf(part.filename).slice(0, 255), textOf(part.mediaType).slice(0, 255)];
  if (typeof part.text === 'string') return { kind: 'text', text: part.text, name };
  if (typeof part.raw === 'string') return { kind: 'file', chunks: [Buffer.from(part.raw, 'base64')], name, mediaType };
  if (typeof part.url !== 'string')
    return { kind: 'data', json: stringifyJson(part.data === undefined ? part : part.data) };
  const inline = /^data:([^,;]{0,255})[^,]{0,255};base64,/i.exec(part.url);
  if (!inline) return { kind: 'url', url: part.url, name, mediaType };
  const chunks = [Buffer.from(part.url.slice(inline[0].length), 'base64')];
  return { kind: 'file', chunks, name, mediaType: mediaType || (inline[1] ?? '') };
}

/** The most that a piece's content takes in a result, which has all but files twice. */
function bytesOf(piece: AnswerPiece): number {
  if (piece.kind === 'file') return Math.ceil((4 * (piece.chunks[0]?.length ?? 0)) / 3);
  if (piece.kind === 'text') return 2 * jsonBytes(piece.text);
  // A number such as 1e20 grows when it is written again.
  return piece.kind === 'url' ? 2 * jsonBytes(piece.url) : jsonBytes(piece.json) + rewrittenBytes(piece.json);
}

const rewrittenBytes = (json: string): number =>
  json.length > MAX_RESULT_BYTES ? json.length : Buffer.byteLength(JSON.stringify(JSON.parse(json)));

export class Answer {
  task = '';
  conversation = '';
  /** As A2A spells it. Empty until the agent has told one. */
  state = '';
  readonly #artifacts = new Map<string, PieceList>();
  /** The agent's latest message. */
  #said: PieceList | undefined;
  #bytes = 0;
  #dropped = false;

  get settled(): boolean {
    return isSettled(this.state);
  }

  get pieces(): AnswerPiece[] {
    return this.#contents.flatMap(({ pieces }) => pieces);
  }

  /** The text of the agent's latest message. */
  get said(): string {
    return (this.#said?.pieces ?? []).flatMap((piece) => (piece.kind === 'text' ? piece.text : [])).join('\n');
  }

  /** Whether something is left out for its size. */
  get cut(): boolean {
    return this.#dropped || this.#contents.some(({ cut }) => cut);
  }

  get #contents(): PieceList[] {
    return [...this.#artifacts.values(), ...(this.#said ? [this.#said] : [])];
  }

  /** Takes a result or a stream event, and returns its news in words. */
  take(event: Json): string {
    const { task, message, statusUpdate, artifactUpdate } = asObject(event);
    const subject = asObject(task ?? statusUpdate ?? artifactUpdate ?? message);
    // Only a message that opens an answer is the whole of it.
    const isWhole = message !== undefined && !this.state;
    this.task ||= idOf(task ? subject.id : message ? '' : subject.taskId);
    this.conversation = idOf(subject.contextId) || this.conversation;
    for (const [index, artifact] of objectsIn(subject.artifacts).entries()) this.#putArtifact(artifact, index, false);
    if (artifactUpdate) {
      const artifact = asObject(subject.artifact);
      this.#putArtifact(artifact, this.#artifacts.size, subject.append === true);
      return wordsOf(artifact);
    }
    const [status, wasAsking] = [asObject(subject.status), this.settled];
    if (!message) this.state = TASK_STATES.find((state) => state === status.state) ?? 'TASK_STATE_UNSPECIFIED';
    else if (isWhole) this.state = 'TASK_STATE_COMPLETED';
    // Some agents leave their answer in the history alone.
    const last = objectsIn(subject.history).at(-1);
    const isOnly = this.settled && this.#artifacts.size === 0 && last?.role === 'ROLE_AGENT';
    const said = asObject(message ?? status.message ?? (isOnly ? last : undefined));
    // Others say it while they work, and end with a bare status.
    if (said.parts || wasAsking || !this.settled || this.#artifacts.size > 0) {
      this.#bytes -= this.#said?.bytes ?? 0;
      this.#said = this.#filled({ pieces: [], bytes: 0, cut: false }, said, false);
    }
    return wordsOf(said) || stateName(this.state);
  }

  #putArtifact(artifact: JsonObject, index: number, append: boolean): void {
    const id = idOf(artifact.artifactId) || `#${index}`;
    const earlier = this.#artifacts.get(id);
    if (earlier && append) return void this.#filled(earlier, artifact, true);
    const bytes = id.length + WRAPPING_BYTES;
    this.#bytes -= earlier?.bytes ?? 0;
    if (!earlier && this.#bytes + bytes > MAX_RESULT_BYTES) {
      this.#dropped = true;
      return;
    }
    this.#bytes += bytes;
    this.#artifacts.set(id, this.#filled({ pieces: [], bytes, cut: false }, artifact, true));
  }

  /** With `joins`, parts that follow one another are chunks of one text or file, as a stream leaves them in its artifact. */
  #filled(content: PieceList, { parts }: JsonObject, joins: boolean): PieceList {
    for (const part of objectsIn(parts)) {
      if (content.cut) break;
      const piece = pieceOf(part);
      const last = joins ? content.pieces.at(-1) : undefined;
      const goesOn =
        (last?.kind === 'text' && piece.kind === 'text' && (!piece.name || piece.name === last.name)) ||
        (last?.kind === 'file' && piece.kind === 'file' && last.name !== '' && piece.name === last.name);
      const labels = 'name' in piece ? 4 * jsonBytes(piece.name + ('mediaType' in piece ? piece.mediaType : '')) : 0;
      const bytes = bytesOf(piece) + (goesOn ? 16 : WRAPPING_BYTES + labels);
      if (this.#bytes + bytes > MAX_RESULT_BYTES) {
        content.cut = true;
        // Half a file would pass for a whole one.
        if (goesOn && piece.kind === 'file') content.pieces.pop();
        break;
      }
      [content.bytes, this.#bytes] = [content.bytes + bytes, this.#bytes + bytes];
      if (goesOn && last?.kind === 'text' && piece.kind === 'text') last.text += piece.text;
      else if (goesOn && last?.kind === 'file' && piece.kind === 'file') last.chunks.push(...piece.chunks);
      else content.pieces.push(piece);
    }
    return content;
  }
}

/** `TASK_STATE_INPUT_REQUIRED` as `input-required`. */
export const stateName = (state: string): string => state.replace('TASK_STATE_', '').toLowerCase().replace('_', '-');

const wordsOf = ({ parts }: JsonObject): string =>
  objectsIn(parts)
    .map(({ text }) => textOf(text).slice(0, MAX_PROGRESS_CHARS))
    .join('')
    .slice(0, MAX_PROGRESS_CHARS);
