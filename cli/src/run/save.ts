/** Saves the files in an agent's answers. The agent picks their names, so a name is never a path and replaces nothing. */
import { createHash, type Hash } from 'node:crypto';
import { accessSync, appendFileSync, constants, mkdirSync, writeFileSync } from 'node:fs';
import { extname, join } from 'node:path';
import { asObject, isSettled, type Json, type JsonObject, objectsIn, textOf } from '@tacet/shared/a2a';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { extension } from 'mime-types';
import { printable } from '../output.ts';

const MAX_FILES = 1000;
/** File systems take 255 bytes, and a number may have to be added. */
const MAX_STEM_BYTES = 200;

interface FilePart {
  readonly name: string;
  readonly mediaType: string;
  readonly bytes: Buffer;
}

/** What has been saved of one artifact or message. */
interface Saved {
  readonly hash: Hash;
  last?: { readonly name: string; readonly mediaType: string; readonly path: string };
}

export class FileSaver {
  readonly #folder: string;
  readonly #saved = new Map<string, Saved>();
  readonly #sizes = new Map<string, number>();

  /** Make it before the call, so that a folder that cannot be written costs no answer. */
  constructor(folder: string) {
    this.#folder = folder;
    this.#writing(() => {
      mkdirSync(folder, { recursive: true });
      accessSync(folder, constants.W_OK);
    });
  }

  /** Takes a result or a stream event. */
  take(event: Json): void {
    const { task, message, statusUpdate, artifactUpdate } = asObject(event);
    const subject = asObject(task ?? statusUpdate ?? artifactUpdate);
    const status = asObject(subject.status);
    for (const holder of [...objectsIn(subject.artifacts), subject.artifact, message, status.message]) {
      this.#save(asObject(holder), subject.append === true);
    }
    // Some agents leave their answer in the history alone.
    const last = objectsIn(subject.history).at(-1);
    if (this.#sizes.size === 0 && isSettled(status.state) && last?.role === 'ROLE_AGENT') this.#save(last, false);
  }

  /** Says on standard error what was saved. */
  finish({ broken = false } = {}): void {
    for (const [path, size] of this.#sizes) {
      console.error(
        printable(`saved ${path}, ${size} bytes${broken ? ', perhaps not all: the answer broke off' : ''}`),
      );
    }
    if (this.#sizes.size === 0 && !broken) console.error('The answer holds no file to save.');
  }

  #save(holder: JsonObject, append: boolean): void {
    const parts = objectsIn(holder.parts).flatMap(fileIn);
    if (parts.length === 0) return;
    const isArtifact = holder.artifactId !== undefined;
    const id = `${isArtifact} ${textOf(holder.artifactId ?? holder.messageId)}`;
    const before = this.#saved.get(id);
    const saved = (append && before) || { hash: createHash('sha256') };
    for (const { bytes } of parts) saved.hash.update(bytes);
    // A task's later snapshot repeats what its updates have said.
    if (!append && before?.hash.copy().digest().equals(saved.hash.copy().digest())) return;
    this.#saved.set(id, saved);
    for (const [index, part] of parts.entries()) {
      const { last } = saved;
      // A file that is sent in chunks has its name on each of them, or on the first alone.
      const unnamedChunk = !part.name && (!part.mediaType || part.mediaType === last?.mediaType);
      const continues = last?.name ? part.name === last.name || unnamedChunk : unnamedChunk && append && index === 0;
      this.#writing(() => {
        const path = last && isArtifact && continues ? last.path : this.#create(part);
        if (path !== last?.path) saved.last = { name: part.name, mediaType: part.mediaType, path };
        appendFileSync(path, part.bytes);
        this.#sizes.set(path, (this.#sizes.get(path) ?? 0) + part.bytes.length);
      });
    }
  }

  /** An empty file under the first free name. Creating it exclusively also refuses to follow a link. */
  #create(part: FilePart): string {
    if (this.#sizes.size >= MAX_FILES) throw new Error(`The answer has more than ${MAX_FILES} files.`);
    const [stem, suffix] = safeName(part);
    for (let copy = 1; ; copy++) {
      const path = join(this.#folder, `${stem}${copy > 1 ? `-${copy}` : ''}${suffix}`);
      try {
        writeFileSync(path, '', { flag: 'wx', mode: 0o600 });
        return path;
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
      }
    }
  }

  #writing(work: () => void): void {
    try {
      work();
    } catch (error) {
      throw new TacetError('FILE_UNWRITABLE', printable(`Cannot save in ${this.#folder}. ${messageOf(error)}`));
    }
  }
}

/** Bytes, or text that has a file's name. A part given by URL is never fetched. */
function fileIn(part: JsonObject): FilePart[] {
  const [name, mediaType] = [textOf(part.filename), textOf(part.mediaType)];
  if (typeof part.raw === 'string') return [{ name, mediaType, bytes: Buffer.from(part.raw, 'base64') }];
  return name && typeof part.text === 'string' ? [{ name, mediaType, bytes: Buffer.from(part.text) }] : [];
}

/** The name's stem and suffix: with no folder, not hidden, no option to a command, and no device on Windows. */
function safeName({ name, mediaType }: FilePart): [string, string] {
  const usual = extension(mediaType);
  const plain =
    (name.split(/[/\\]/).at(-1) ?? '')
      .slice(0, 1024)
      .replace(/[\p{C}<>:"|?*]/gu, '_')
      .replace(/^[\s.-]+|[\s.]+$/g, '')
      .replace(/^(con|prn|aux|nul|com\d|lpt\d)(?=\.|$)/i, '_$1') || (usual ? `file.${usual}` : 'file');
  const suffix = Buffer.byteLength(extname(plain)) <= 32 ? extname(plain) : '';
  const stem = plain.slice(0, plain.length - suffix.length);
  return [stem.slice(0, new TextEncoder().encodeInto(stem, new Uint8Array(MAX_STEM_BYTES)).read), suffix];
}
