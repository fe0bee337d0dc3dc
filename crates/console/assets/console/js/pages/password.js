// Changing one's own password.

import { send } from "../api.js";
import { ask } from "../ui/dialog.js";

/** @param {() => unknown} done A new password has ended the session. */
export function changePassword(done) {
  const secret = { type: "password", autocomplete: "new-password", required: true };
  const fields = [
    {
      ...secret,
      name: "current_password",
      label: "Current password",
      autocomplete: "current-password",
    },
    { ...secret, name: "password", label: "New password" },
    { ...secret, name: "again", label: "New password again" },
  ];
  const text = "Your clients stay connected, and need the new one when they next connect.";
  ask(
    { title: "Change your password", text, action: "Change", fields },
    async ({ again, ...both }) => {
      if (again !== both.password) throw new Error("The two new passwords differ.");
      await send("PUT", ["whoami", "password"], both);
      done();
    },
  );
}
