import { describeProgress, FASTER, type TransferProgress } from '@tacet/client/session';
import { printable } from '../output.ts';

/** A line is due after this long, or after a tenth of the time that is left if that is more. */
const QUIET_MS = 3000;

/**
 * Prints long transfers to standard error. Each report is a line of its own, since one that was drawn over would
 * erase the streamed text that shares the terminal.
 */
export function progressPrinter(): (progress: TransferProgress) => void {
  const advised = new Set<string>();
  let dueAt = 0;
  return (progress) => {
    const { secondsLeft, faster } = progress;
    if (secondsLeft > 0 && Date.now() < dueAt) return;
    dueAt = secondsLeft > 0 ? Date.now() + Math.max(QUIET_MS, 100 * secondsLeft) : 0;
    console.error(printable(describeProgress(progress)));
    if (!faster || advised.has(faster)) return;
    advised.add(faster);
    console.error(FASTER[faster]);
  };
}

/** A transfer as `tacet status` lists it. */
export function transferLine(progress: TransferProgress): string {
  return `transfer ${describeProgress(progress)}${progress.faster ? `. ${FASTER[progress.faster]}` : ''}`;
}
