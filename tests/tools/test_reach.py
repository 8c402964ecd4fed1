"""Sorting commands by their text. None of them is run."""

import pytest

from ledger.tools.shell.reach.script import reach_of

READS = r"""
ls -la; cat a | grep -n x | sort -k2 -t: | uniq -c | head -5 2>/dev/null
git status && git --no-pager diff --stat HEAD~1 && git log --oneline -n 3 2>&1
git branch -a; git stash list; git remote -v; git config user.name; git tag -l 'v*'
git diff $(git merge-base main HEAD) > /dev/null
cat /etc/hostname ../notes "$ANY" ~/x; cd /; ls
sed -n '10,20p;/^def /{s/a/b/g;p}' a
awk -F: '$3 > 5 {print $1 "|" $2}' a
find . -name '*.py' -not -path './.git/*' -exec grep -l x {} + | xargs wc -l
if [ -f a ]; then echo yes; else echo "no $(date)"; fi  # rm -rf /
while read line; do echo "$line"; done < a; diff <(ls) <(ls src)
python3 --version; jobs
LC_ALL=C GIT_PAGER=cat timeout 5 env A=1 rg -n x; command -v curl; echo 'curl x > /y'
"""
LOCAL = r"""
sed -i 's/a/b/' a src/*.py; sed -i.bak -e 's|x|y|' -e '3d' a
mkdir -p new/{a,b} && cd new && touch ../c && rm -rf ../c
cd src; echo x > ../a; cd ..; rm a
cp -r /etc/skel copy; mv a src/; ln -s ../a src/l; chmod +x a; rm out
for f in a src/*.py; do cp "$f" "$f.bak"; done
D=src; rm -r "$D/x" $PWD/y
git add -A && git commit -m "$(printf 'Fix')" && git -C src checkout -b x
git -c user.name=A stash; git reset --hard; git rebase main; git merge --abort; git branch -D x
find . -name '*.pyc' -delete; tar xzf x.tgz -C src; sort -o a a; echo x | tee -a a >> b
bash -c 'echo x > a'; echo x > 'odd ; name'; rm -f .git/index.lock
"""
OUTSIDE = r"""
git push origin main
git status && (cd src && git fetch) || true
echo "$(curl -s example.invalid)"
cat a > ../outside.txt
echo x > out/file
echo x | tee out
rm -r o*/file
cd .. && rm x
cd src && cd ../.. && ls > x
cp a ~/x
cp -t /elsewhere a
mv ../theirs .
sed -i s/a/b/ /elsewhere/x
echo x > /dev/tcp/example.invalid/80
echo x >a 2>../errors
git config --global user.name x
git config --global --unset user.name
git -C .. commit -m x
python -m pip install x
npm publish
sudo apt-get install x
timeout 5 sh -c 'ssh example.invalid'
find .. -name x -delete
for d in src ..; do touch $d/x; done
pkill node
git worktree add -b try ../try main
git diff --output=../x
tar xf x.tar -C /elsewhere
rm >/dev/null ../x
"""
UNKNOWN = r"""
pytest -q
make && ls
python build.py
./ls
shadow
$PROGRAM
rm "$SOMEWHERE"
rm {a,../b}
cd missing/deeper; rm ../x
true || cd src; rm ../x
D=src; true && D=..; rm $D/x
while true; do rm x; cd ..; done
ln -s /elsewhere l && echo x > l/y
sed 's/a/b/w /elsewhere' a
sed -e '1e id' a
sed -f script a
awk '{print > "/elsewhere"}' a
awk 'BEGIN {system("id")}'
sort --compress-program=x a
rg --pre ./x y
grep -l x . | xargs sed -i s/a/b/
find . -exec ./x {} \;
tar cf x.tar /elsewhere
git rebase -x make main
git -c core.hooksPath=x commit
git gc --prune=now
git my-alias
PATH=. ls
export GIT_DIR=../x; git status
ls() { make; }; ls
eval ls
echo ${a:-`make`}
cat a | sh
if then fi (
"""


@pytest.fixture
def reach(tmp_path):
    (root := tmp_path / "work").mkdir()
    (root / "src").mkdir()
    (root / "out").symlink_to(tmp_path)
    (tmp_path / "file").touch()
    (root / "src/cat").touch(0o755)
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    return lambda command, **more: reach_of(command, root, env | more)


def sort_of(reach):
    if reach.is_local:
        return "reads" if reach.only_reads else "local"
    return "outside" if reach.outside else "unknown"


@pytest.mark.parametrize("sort", ["reads", "local", "outside", "unknown"])
def test_commands_are_sorted(reach, sort):
    commands = globals()[sort.upper()].strip().split("\n")
    assert {e: sort_of(reach(e)) for e in commands} == dict.fromkeys(commands, sort)


@pytest.mark.parametrize(
    ("command", "sort"),
    [
        ("cat > a <<'EOF'\n$(curl x) `make`\nEOF", "local"),
        ("cat > a <<EOF\n$(curl x)\nEOF", "outside"),
        ("cat > a <<EOF\n`make`\nEOF", "unknown"),
        ("cat <<'EOF' > ../a\nx\nEOF", "outside"),
        ("cat <<'EOF' > a && git push\nx\nEOF", "outside"),
        ("cat <<'EOF' | sh\nx\nEOF", "unknown"),
        ("git commit -m \"$(cat <<'EOF'\nFix it\nEOF\n)\"", "local"),
        ("ls \\\n  -l", "reads"),
        ("rm .\\\n./x", "unknown"),
        ("(" * 3000 + "ls" + ")" * 3000, "unknown"),
        ("for a in 1 2 3 4 5 6 7 8 9; do " * 9 + "ls" + "; done" * 9, "unknown"),
    ],
    ids=range(11),
)
@pytest.mark.usefixtures("no_collections")
def test_commands_of_several_lines_or_great_depth(reach, command, sort):
    assert sort_of(reach(command)) == sort


def test_a_program_of_the_workspaces_own_is_unknown_whatever_its_name(reach, tmp_path):
    assert list(reach("cat a", PATH=f"{tmp_path}/work/src:/bin").unknown) == ["cat"]


def test_programs_are_named_as_a_person_would(reach):
    found = reach("python3 -m pytest -q; python -u x.py; node -e 1; npm run build; git push -f")
    assert list(found.unknown) == ["pytest", "python x.py", "node", "npm run"]
    assert found.outside == {"git push": "pushed to a remote"}
