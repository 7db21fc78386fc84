/** Turns and faults as the results of tools. Some hosts show a model only `content`, and some only `structuredContent`. */
import { isUtf8 } from 'node:buffer';
import type { CallToolResult, ContentBlock } from '@modelcontextprotocol/server';
import { errorObject, reasonOf } from '@tacet/shared/a2a';
import { mediaTypeOf } from '@tacet/shared/http';
import { type AnswerPiece, MAX_RESULT_BYTES, stateName } from './answer.ts';
import type { Turn } from './turn.ts';

const MAX_FAULT_CHARS = 4000;
const PICTURES = ['image/png', 'image/jpeg', 'image/gif', 'image/webp'];
/** A host that rendered one of these would fetch what it refers to. */
const ACTIVE = /html|xml|svg|markdown|script|uri-list|mpegurl|scpls|css|mcp/;
const TEXTUAL = /^text\/|json$|yaml$/;

const CUT = `Part of the answer is left out, since a result holds at most ${MAX_RESULT_BYTES / 2 ** 20} MiB. The user can get a whole task with \`tacet task get --save\`.`;
const NEXT: Readonly<Record<string, string>> = {
  'input-required': 'The agent needs an answer. Call its tool again, with this task.',
  'auth-required': 'The agent needs credentials. Tell the user, and send none yourself.',
};

const text = (words: string): ContentBlock => ({ type: 'text', text: words });

export function faultOf(error: unknown): { code: string; message: string } {
  const object = errorObject(error);
  const reason = reasonOf(object) ?? '';
  return {
    code: /^[A-Z0-9_]{1,64}$/.test(reason) ? reason : 'AGENT_ERROR',
    message: object.message.slice(0, MAX_FAULT_CHARS),
  };
}

export function faultResult(error: unknown): CallToolResult {
  const fault = faultOf(error);
  return { isError: true, content: [text(`${fault.message} [${fault.code}]`)], structuredContent: { error: fault } };
}

export function resultOf(turn: Turn): CallToolResult {
  const { answer, finished, fault, cancelled } = turn;
  const error = fault === undefined ? undefined : faultOf(fault);
  const state = finished ? stateName(answer.state) : 'working';
  const ids = {
    agent: turn.agent.tool,
    state: state || undefined,
    conversation: answer.conversation || undefined,
    task: answer.task || (finished ? undefined : turn.id),
  };
  // What has come so far comes again with the rest.
  const pieces = finished ? answer.pieces : [];
  const notes = finished
    ? [answer.cut && CUT, !error && NEXT[state]]
    : ['The agent is still at work. Call tacet_get_task to wait for it, and do not send the message again.'];
  const note = notes.filter(Boolean).join(' ') || undefined;
  const progress = (!finished && turn.news) || undefined;
  const texts = pieces.flatMap((piece) => (piece.kind === 'text' ? piece.text : []));
  const data = pieces.flatMap((piece) => (piece.kind === 'data' ? [JSON.parse(piece.json)] : []));
  const files = pieces.flatMap((piece) => (piece.kind === 'file' || piece.kind === 'url' ? factsOf(piece) : []));
  const facts = { ...ids, progress, note };
  const structured = {
    ...facts,
    text: texts.length > 0 ? texts.join('\n') : undefined,
    data: data.length > 0 ? data : undefined,
    files: files.length > 0 ? files : undefined,
    error,
  };
  return {
    content: [
      ...pieces.map((piece, index) => blockOf(piece, `${turn.id}/${index}`)),
      ...(error ? [text(`${error.message} [${error.code}]`)] : []),
      text(JSON.stringify(facts)),
    ],
    structuredContent: Object.fromEntries(Object.entries(structured).filter(([, value]) => value !== undefined)),
    isError: error !== undefined || ['failed', 'rejected'].includes(state) || (state === 'canceled' && !cancelled),
  };
}

function factsOf(piece: Extract<AnswerPiece, { mediaType: string }>): object {
  const { name, mediaType } = piece;
  if (piece.kind === 'url') return { name, mediaType, url: piece.url };
  return { name, mediaType, bytes: piece.chunks.reduce((sum, chunk) => sum + chunk.length, 0) };
}

function blockOf(piece: AnswerPiece, place: string): ContentBlock {
  if (piece.kind === 'text') return text(piece.text);
  if (piece.kind === 'data') return text(piece.json);
  if (piece.kind === 'url') {
    const warning = "Fetching it would show the user's address to a host that the agent chose, so ask the user first";
    return text(`The agent gave a file by URL. ${warning}: ${piece.url}`);
  }
  const bytes = Buffer.concat(piece.chunks);
  const blob = bytes.toString('base64');
  const given = mediaTypeOf(piece.mediaType);
  const isActive = ACTIVE.test(given) && !given.startsWith('application/vnd.openxmlformats-');
  if (PICTURES.includes(given)) return { type: 'image', data: blob, mimeType: given };
  if (/^audio\/[\w.+-]+$/.test(given) && !isActive) return { type: 'audio', data: blob, mimeType: given };
  // A host may save a resource under the end of its URI.
  const name = piece.name.replace(/[^\w.-]/g, '_').replace(/^\.+/, '') || 'file';
  const uri = `tacet://${place}/${name}`;
  if ((isActive || TEXTUAL.test(given)) && isUtf8(bytes)) {
    const content = bytes.toString();
    // Escapes can make text larger than the base64 for which the answer has room.
    if (Buffer.byteLength(JSON.stringify(content)) <= blob.length + 64) {
      return { type: 'resource', resource: { uri, mimeType: isActive ? 'text/plain' : given, text: content } };
    }
  }
  const mimeType = isActive || !/^[\w.+-]+\/[\w.+-]+$/.test(given) ? 'application/octet-stream' : given;
  return { type: 'resource', resource: { uri, mimeType, blob } };
}
