"""Small valid files. BIF and XMLBIF hold one network: A → Y ← C, with P(Y=1) = 0.638."""

Y_IS_1 = [[0.1, 0.5], [0.7, 0.95]]
"""Indexed [A, C]."""

BIF_VARIABLES = """\
network small { property author = "nobody; {really}"; }
variable A { type discrete [ 2 ] { lo, hi }; property position = (1, 2); }
variable C { type discrete [ 2 ] { no, yes }; }  // a comment
variable Y { type discrete [ 2 ] { 0, 1 }; }
probability ( A ) { table 0.3, 0.7; }
probability ( C ) { table 0.6, 0.4; }
"""

BIF = (
    BIF_VARIABLES
    + """\
probability ( Y | A, C ) {
  (hi, yes) 0.05, 0.95;
  (lo, no) 0.9, 0.1;
  (hi, no) 0.3, 0.7;
  (lo, yes) 0.5, 0.5;
}
"""
)

XMLBIF = """\
<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> ]>
<BIF VERSION="0.3"><NETWORK>
<VARIABLE TYPE="nature"><NAME>A</NAME><OUTCOME>lo</OUTCOME><OUTCOME>hi</OUTCOME></VARIABLE>
<VARIABLE><NAME>C</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>
<VARIABLE><NAME> Y </NAME><OUTCOME>0</OUTCOME><OUTCOME>1</OUTCOME></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>0.3 0.7</TABLE></DEFINITION>
<DEFINITION><FOR>C</FOR><TABLE>0.6 0.4</TABLE></DEFINITION>
<DEFINITION><FOR>Y</FOR><GIVEN>A</GIVEN><GIVEN>C</GIVEN>
<TABLE>0.9 0.1 0.5 0.5 0.3 0.7 0.05 0.95</TABLE></DEFINITION>
</NETWORK></BIF>
"""

CSV = "A,Y,C\nlo,0,yes\nhi,1,\nhi,NA,no\n"

PDGL = """\
var A, B: no, yes
var Z[6], S[2,3]: 0..1
gamma 0.5

prior(beta=inf) >> A { 0.7, 0.3 }
A >> p(alpha=0) >> B {
    no:  1e-10, 0.9999999999
    yes: ?
}
B >> back >> A = same(p)
Z[:-1] >> step >> Z[1:] = uniform
across >> (S[:, :-1], S[:, 1:]) = factor { 2, 1, 1, 2.5 }
field[[0, 1, 0]](beta=[1, 2, 3]) >> Z[::2] = log factor {
    { 0.25, -0.25 }
    { 1000, -inf }
}
rare >> [A, B] = log table { 0, -2000 }
seen >> *Z[1:4] = point(0, 1, 1)
A >> q >> Z[0] = guide
visits >> (A, B) = data(index=visit) {
    no, yes: 2
    ?, no: 0.5
}

focus doubt {
    attend all, prior = 0, p = (1, 0)
    control back = 0.1, step
}
schedule { repeat until settled { doubt } }
"""
"""Spelled as the writer spells it."""
