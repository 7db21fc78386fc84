interface Closable {
  close(): unknown;
}

/** Notes a part that has been started, and returns it. */
export type Own = <Part extends Closable>(part: Part) => Part;

/** Starts parts in order. They are closed in the opposite order, once: by `close`, or as soon as `start` fails. */
export async function assemble<Whole>(start: (own: Own, close: () => Promise<void>) => Promise<Whole>): Promise<Whole> {
  const parts: Closable[] = [];
  let closing: Promise<void> | undefined;
  const close = (): Promise<void> => {
    closing ??= (async (): Promise<void> => {
      for (const part of parts) await part.close();
    })();
    return closing;
  };
  const own: Own = (part) => {
    parts.unshift(part);
    return part;
  };
  try {
    return await start(own, close);
  } catch (error) {
    await close();
    throw error;
  }
}
